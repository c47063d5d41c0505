"""A bar chart of ratios, as SVG."""

import math
from xml.sax.saxutils import escape

LABELS, BARS, ROW, TOP = 270, 400, 22, 56


def bar_chart(ratios: dict[str, float]) -> str:
    """Bars start at 1, on a logarithmic axis, so a loss points left."""
    most = max(2, math.ceil(math.log2(max(ratios.values()))))
    bottom = TOP + ROW * len(ratios)

    def x_of(ratio: float) -> float:
        return round(LABELS + BARS * math.log2(ratio) / most, 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + BARS + 50}" height="{bottom + 12}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-size="15">LibTorch\'s time over reel\'s, forward and backward</text>',
    ]
    for power in range(most + 1):
        x = x_of(2**power)
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{"#ddd" if power else "#555"}"/>')
        parts.append(f'<text x="{x}" y="{TOP - 10}" text-anchor="middle" fill="#555">{2**power}x</text>')
    for row, (name, ratio) in enumerate(ratios.items()):
        y, (left, right) = TOP + ROW * row, sorted([x_of(1), x_of(ratio)])
        colour = "#e08214" if name.startswith("op/") else "#2171b5"
        label = escape(name.removeprefix("op/").replace("/", " "))
        parts.append(f'<text x="{LABELS - 24}" y="{y + 14}" text-anchor="end">{label}</text>')
        parts.append(f'<rect x="{left}" y="{y + 2}" width="{right - left:.1f}" height="16" fill="{colour}"/>')
        parts.append(f'<text x="{right + 5}" y="{y + 14}">{ratio:.1f}x</text>')
    return "\n".join([*parts, "</svg>\n"])
