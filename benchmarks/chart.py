#!/usr/bin/env python3
"""Draws docs/speed.svg from the tables of docs/performance.md, with each job beside its fastest peer."""

import math
import re
from pathlib import Path
from xml.sax.saxutils import escape

LABELS, BARS, ROW, TOP = 390, 400, 20, 76
COLOURS = {"LibTorch": "#2171b5", "JAX": "#e08214"}
TITLE = "The fastest timed peer's time over reel's, on 2 cores of an AMD Zen 5 with AVX-512"
LEGEND = "Blue: plain calls beside LibTorch. Orange: compiled calls beside JAX."
# LibTorch is not the peer to beat on these, and jobs of their kind are timed beside JAX.
LEFT_OUT = {"scalar-chain", "ode-fit", "mlp-tiny"}


def read_ratios(page: str) -> dict[str, tuple[float, str]]:
    """Of each row of a table that has a peer's times and a ratio."""
    ratios: dict[str, tuple[float, str]] = {}
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        for peer in (name for name in COLOURS if f"{name} µs" in header):
            for row in (row for row in rows if row[0] not in LEFT_OUT):
                found = float(row[header.index("ratio")]), peer
                ratios[row[0]] = min(found, ratios.get(row[0], found))
    return ratios


def bar_chart(ratios: dict[str, tuple[float, str]]) -> str:
    """Bars start at 1, on a logarithmic axis, so a loss points left."""
    most = max(2, math.ceil(math.log2(max(ratios.values())[0])))
    bottom = TOP + ROW * len(ratios)

    def x_of(ratio: float) -> float:
        return round(LABELS + BARS * math.log2(ratio) / most, 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + BARS + 50}" height="{bottom + 12}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="22" font-size="15">{TITLE}</text><text x="12" y="42" fill="#555">{LEGEND}</text>',
    ]
    for power in range(most + 1):
        x = x_of(2**power)
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{"#ddd" if power else "#555"}"/>')
        parts.append(f'<text x="{x}" y="{TOP - 10}" text-anchor="middle" fill="#555">{2**power}x</text>')
    for row, (name, (ratio, peer)) in enumerate(ratios.items()):
        y, (left, right), colour = TOP + ROW * row, sorted([x_of(1), x_of(ratio)]), COLOURS[peer]
        parts.append(f'<text x="{LABELS - 140}" y="{y + 14}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<rect x="{left}" y="{y + 2}" width="{right - left:.1f}" height="16" fill="{colour}"/>')
        parts.append(f'<text x="{right + 5}" y="{y + 14}">{ratio:.1f}x</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    docs = Path(__file__).parent.parent / "docs"
    (docs / "speed.svg").write_text(bar_chart(read_ratios((docs / "performance.md").read_text(encoding="utf-8"))))
