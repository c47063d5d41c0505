#!/usr/bin/env python3
"""Times reel and PyTorch's eager mode on one GPU, both in true f32, and prints the ratios."""

import argparse
import itertools
import math
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

Step = Callable[[], object]

# The ratio to reach, where there is one.
TARGETS: dict[str, float | None] = {
    **dict.fromkeys(["scalar-chain", "mlp-tiny", "mlp-digits", "mlp-mnist", "mlp-wide", "cnn", "rnn", "gpt"], 3),
    **dict.fromkeys(["relu/64x128", "sigmoid/64x128", "log_softmax/4096x10", "log_softmax/8x21x128x128"]),
    **dict.fromkeys(["cross_entropy/64x10", "cross_entropy/4096x10", "nll_loss/8x21x128x128"]),
    **dict.fromkeys(["cross_entropy/4096x1000", "cross_entropy/256x32000", "dense_cross_entropy/4096x1000"], 2),
    **dict.fromkeys(["binary_loss/4096x1000", "confusion_matrix"]),
    **dict.fromkeys(["relu/65536x1000", "sigmoid/65536x1000", "log_softmax/65536x1000"]),
    "cross_entropy/65536x1000": 2,
}
# How often forward and backward must read or write an array of the input's size. At 65536x1000 no cache holds one.
PASSES = {"relu/65536x1000": 5, "sigmoid/65536x1000": 5, "log_softmax/65536x1000": 5, "cross_entropy/65536x1000": 3}
BANDWIDTH_TARGET = 0.8


def training(
    optimizer: torch.optim.Optimizer, batch: Callable[[], tuple[Tensor, Tensor]], loss: Callable[..., Tensor]
) -> Step:
    batches = itertools.cycle([batch() for _ in range(4)])

    def step() -> None:
        optimizer.zero_grad()
        loss(*next(batches)).backward()
        optimizer.step()

    return step


def classifier(layers: Iterable[nn.Module], shape: tuple[int, ...], outputs: int, adam: bool = True) -> Step:
    net = nn.Sequential(*layers)
    optimizer = (torch.optim.Adam if adam else torch.optim.SGD)(net.parameters(), fused=True)
    return training(
        optimizer,
        lambda: (torch.randn(shape), torch.randint(outputs, shape[:1])),
        lambda x, y: functional.cross_entropy(net(x), y),
    )


def mlp(widths: list[int], batch: int, adam: bool = True) -> Step:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return classifier(layers[:-1], (batch, widths[0]), widths[-1], adam)


def cnn() -> Step:
    stages = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 16), (16, 32))]
    return classifier([*stages[0], *stages[1], nn.Flatten(), nn.Linear(32 * 7 * 7, 10)], (64, 1, 28, 28), 10)


def tokens(*shape: int) -> tuple[Tensor, Tensor]:
    return torch.randint(65, shape), torch.randint(65, shape)


def rnn() -> Step:
    table, first, hidden, out = net = nn.ModuleList([nn.Embedding(65, 64), *(nn.Linear(64, n) for n in (64, 64, 65))])

    def loss(x: Tensor, y: Tensor) -> Tensor:
        state, total = x.new_zeros((16, 64), dtype=torch.float32), x.new_zeros((), dtype=torch.float32)
        for t in range(32):
            state = torch.tanh(first(table(x[t])) + hidden(state))
            total = total + functional.cross_entropy(out(state), y[t])
        return total / 32

    return training(torch.optim.Adam(net.parameters(), fused=True), lambda: tokens(32, 16), loss)


def gpt() -> Step:
    blocks = [nn.TransformerEncoderLayer(128, 4, 512, 0, "gelu", batch_first=True, norm_first=True) for _ in range(4)]
    table, places, head = (
        nn.Embedding(65, 128),
        nn.Embedding(64, 128),
        nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 65)),
    )
    mask, positions = nn.Transformer.generate_square_subsequent_mask(64, device=table.weight.device), torch.arange(64)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        h = table(x) + places(positions)
        for block in blocks:
            h = block(h, mask, is_causal=True)
        return functional.cross_entropy(head(h).flatten(0, 1), y.flatten())

    parameters = nn.ModuleList([table, places, head, *blocks]).parameters()
    return training(torch.optim.AdamW(parameters, fused=True), lambda: tokens(12, 64), loss)


def scalar_chain() -> Step:
    a, b, start = torch.tensor(0.9, requires_grad=True), torch.tensor(0.1, requires_grad=True), torch.rand(())

    def step() -> None:
        a.grad = b.grad = None
        h = start
        for _ in range(100):
            h = torch.tanh(h * a + b)
        h.backward()

    return step


def confusion() -> Step:
    labels, predictions = torch.randint(100, (2, 1_000_000))
    return lambda: torch.bincount(labels * 100 + predictions, minlength=100 * 100)


def shape_of(name: str) -> list[int]:
    return [int(size) for size in name.split("/")[1].split("x")]


def single_op(name: str) -> Step:
    shape = shape_of(name)
    x, labels = torch.randn(shape, requires_grad=True), torch.randint(shape[1], shape[:1] + shape[2:])
    dense, weight = torch.rand(shape), torch.rand(shape[1])
    ops: dict[str, Callable[[], Tensor]] = {
        "relu": x.relu,
        "sigmoid": x.sigmoid,
        "log_softmax": lambda: x.log_softmax(1),
        "cross_entropy": lambda: functional.cross_entropy(x, labels),
        "dense_cross_entropy": lambda: functional.cross_entropy(x, dense),
        "nll_loss": lambda: functional.nll_loss(x, labels, weight),
        "binary_loss": lambda: functional.binary_cross_entropy_with_logits(x, dense, pos_weight=weight),
    }
    op = ops[name.split("/")[0]]
    upstream = torch.randn_like(op())

    def step() -> None:
        x.grad = None
        op().backward(upstream)

    return step


MODELS: dict[str, Callable[[], Step]] = {
    "scalar-chain": scalar_chain,
    "mlp-tiny": lambda: mlp([2, 16, 16, 2], 32, adam=False),
    "mlp-digits": lambda: mlp([64, 64, 10], 32),
    "mlp-mnist": lambda: mlp([784, 128, 10], 64),
    "mlp-wide": lambda: mlp([784, 512, 512, 10], 256),
    "cnn": cnn,
    "rnn": rnn,
    "gpt": gpt,
    "confusion_matrix": confusion,
}


def microseconds(step: Step, device: str, seconds: float) -> float:
    """The median of five turns, after a warm-up, as in workloads.cpp."""
    synchronize = torch.get_device_module(device).synchronize

    def turn(count: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
        synchronize()
        return (time.perf_counter() - start) / count

    turn(2)
    count = 1 + int(seconds / turn(2))
    return 1e6 * statistics.median(turn(count) for _ in range(5))


def copy_bandwidth(device: str, seconds: float) -> float:
    """Bytes read and written per microsecond."""
    source = torch.rand(1 << 26, device=device)
    target = torch.empty_like(source)
    return 2 * int(source.nbytes) / microseconds(lambda: target.copy_(source), device, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of bench_gpu")
    parser.add_argument("pattern", nargs="?", default=".", help="a regular expression for the workloads' names")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a turn")
    arguments = parser.parse_args()
    device, seconds = arguments.device, arguments.seconds
    names = [name for name in TARGETS if re.search(arguments.pattern, name)]
    ours = subprocess.check_output([arguments.program, device, str(seconds), *names], text=True).splitlines()

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    bandwidth = copy_bandwidth(device, seconds)
    print(f"PyTorch {torch.__version__} on {device}; a copy moves {bandwidth / 1e3:.0f} GB/s")
    print(f"{'workload':<30} {'reel µs':>10} {'PyTorch µs':>11} {'ratio':>7} {'target':>7} {'of a copy':>10}")
    for name, line in zip(names, ours, strict=True):
        # Only while preparing: a default device slows every call that PyTorch makes under it.
        with torch.device(device):
            step = MODELS[name]() if name in MODELS else single_op(name)
        own, peer, target = float(line.split()[1]), microseconds(step, device, seconds), TARGETS[name]
        share = PASSES[name] * 4 * math.prod(shape_of(name)) / own / bandwidth if name in PASSES else None
        missed = (target and peer / own < target) or (share and share < BANDWIDTH_TARGET)
        goals = f"{f'{target:g}x' if target else '':>7} {f'{share:.0%}' if share else '':>10}"
        print(
            f"{name:<30} {own:>10.1f} {peer:>11.1f} {peer / own:>6.2f}x {goals}  {'missed' if missed else ''}".rstrip()
        )


if __name__ == "__main__":
    main()
