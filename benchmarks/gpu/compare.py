#!/usr/bin/env python3
"""Times reel and PyTorch on one GPU. The ratio is that of their plain calls, both in true f32.

Two more columns show PyTorch at its defaults, which let cuDNN use TF32, and its steps replayed as a CUDA graph.
"""

import argparse
import itertools
import math
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

Step = Callable[[], object]

OPS = [
    *("relu/64x128", "log_softmax/4096x10", "log_softmax/8x21x128x128", "nll_loss/8x21x128x128"),
    *("cross_entropy/64x10", "cross_entropy/4096x1000", "cross_entropy/256x32000", "cross_entropy/65536x1000"),
    *("dense_cross_entropy/4096x1000", "binary_loss/4096x1000", "relu/65536x1000", "sigmoid/65536x1000"),
    *("log_softmax/65536x1000", "layer_norm/65536x1000", "dropout/65536x1000", "where/65536x1000", "cast/65536x1000"),
    *("add_row/65536x1001", "transpose/8192x8000", "batch_norm/128x128x56x56", "max_pool/128x128x56x56"),
    *("depthwise/128x128x56x56", "conv/64x128x56x56", "attention/4x16x2048x64"),
]
# How often forward and backward must read or write an array of the input's size. No cache holds one of these.
PASSES = {
    **dict.fromkeys(["relu/65536x1000", "sigmoid/65536x1000", "log_softmax/65536x1000", "layer_norm/65536x1000"], 5),
    "cross_entropy/65536x1000": 3,
    "cast/65536x1000": 6,
    "add_row/65536x1001": 6,
    "batch_norm/128x128x56x56": 8,
}
USES_CUDNN = "cnn|lstm|conv|depthwise"


def training(
    optimizer: torch.optim.Optimizer, batch: Callable[[], tuple[Tensor, Tensor]], loss: Callable[..., Tensor]
) -> Step:
    batches = itertools.cycle([batch() for _ in range(4)])

    for group in optimizer.param_groups:
        group["capturable"] = True  # Fused optimizers always are, but a CUDA graph asks.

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


def lstm(width: int, steps: int, batch: int) -> Step:
    net = nn.LSTM(width // 2, width, batch_first=True)
    return training(
        torch.optim.Adam(net.parameters(), fused=True),
        lambda: (torch.randn(batch, steps, width // 2), torch.randn(batch, steps, width)),
        lambda x, y: functional.mse_loss(net(x)[0], y),
    )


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


def both_passes(leaves: list[Tensor], op: Callable[[], Tensor]) -> Step:
    for leaf in leaves:
        leaf.requires_grad_()
    upstream = torch.randn_like(op())

    def step() -> None:
        for leaf in leaves:
            leaf.grad = None
        op().backward(upstream)

    return step


def image_op(name: str, shape: list[int]) -> Step:
    channels = shape[1]
    x, bias = torch.randn(shape).contiguous(memory_format=torch.channels_last), torch.randn(channels)
    if name == "max_pool":
        return both_passes([x], lambda: functional.max_pool2d(x, 3, 2, 1))
    if name == "batch_norm":
        scale = torch.randn(channels)
        return both_passes([x, scale, bias], lambda: functional.batch_norm(x, None, None, scale, bias, True))
    groups = channels if name == "depthwise" else 1
    weight = torch.randn(channels, channels // groups, 3, 3).contiguous(memory_format=torch.channels_last)
    return both_passes([x, weight, bias], lambda: functional.conv2d(x, weight, bias, padding=1, groups=groups))


def single_op(name: str, shape: list[int]) -> Step:
    if name in ("conv", "depthwise", "max_pool", "batch_norm"):
        return image_op(name, shape)
    x = torch.randn(shape)
    if name == "attention":
        k, v = torch.randn(shape), torch.randn(shape)
        return both_passes([x, k, v], lambda: functional.scaled_dot_product_attention(x, k, v, is_causal=True))
    labels, dense, weight = torch.randint(shape[1], shape[:1] + shape[2:]), torch.rand(shape), torch.rand(shape[1])
    if name == "layer_norm":
        return both_passes([x, weight], lambda: functional.layer_norm(x, shape[1:], weight))
    ops: dict[str, Callable[[], Tensor]] = {
        "relu": x.relu,
        "sigmoid": x.sigmoid,
        "where": lambda: torch.where(dense > 0.5, x, dense),
        "cast": x.double,
        "transpose": lambda: x.T.contiguous(),
        "add_row": lambda: x * 2 + weight,
        "dropout": lambda: functional.dropout(x, 0.1),
        "log_softmax": lambda: x.log_softmax(1),
        "cross_entropy": lambda: functional.cross_entropy(x, labels),
        "dense_cross_entropy": lambda: functional.cross_entropy(x, dense),
        "nll_loss": lambda: functional.nll_loss(x, labels, weight),
        "binary_loss": lambda: functional.binary_cross_entropy_with_logits(x, dense, pos_weight=weight),
    }
    return both_passes([x], ops[name])


MODELS: dict[str, Callable[[], Step]] = {
    "scalar-chain": scalar_chain,
    "mlp-tiny": lambda: mlp([2, 16, 16, 2], 32, adam=False),
    "mlp-digits": lambda: mlp([64, 64, 10], 32),
    "mlp-mnist": lambda: mlp([784, 128, 10], 64),
    "mlp-wide": lambda: mlp([784, 512, 512, 10], 256),
    "cnn": cnn,
    "rnn": rnn,
    "lstm": lambda: lstm(64, 50, 16),
    "lstm-wide": lambda: lstm(512, 100, 64),
    "gpt": gpt,
}


def prepare(name: str, device: str) -> Step:
    # Only while preparing: a default device slows every call that PyTorch makes under it.
    with torch.device(device):
        if name in MODELS:
            return MODELS[name]()
        return confusion() if name == "confusion_matrix" else single_op(name.split("/")[0], shape_of(name))


def as_graph(step: Step) -> Step:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step()
    return lambda: (graph.replay(), step)  # The step owns the tensors that the graph uses.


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


def row(name: str, program: str, device: str, seconds: float, bandwidth: float) -> str:
    # A process for each, since one illegal access ends a process's use of the GPU.
    own = float(subprocess.check_output([program, device, str(seconds), name], timeout=60))
    torch.backends.cudnn.allow_tf32 = False
    peer = microseconds(prepare(name, device), device, seconds)
    graph = tf32 = share = ""
    if name in MODELS and device == "cuda":
        graph = f"{microseconds(as_graph(prepare(name, device)), device, seconds):.1f}"
    if re.match(USES_CUDNN, name):
        torch.backends.cudnn.allow_tf32 = True
        tf32 = f"{microseconds(prepare(name, device), device, seconds):.1f}"
    if name in PASSES:
        share = f"{PASSES[name] * 4 * math.prod(shape_of(name)) / own / bandwidth:.0%}"
    return f"{name:<30} {own:>9.1f} {peer:>10.1f} {peer / own:>6.2f}x {tf32:>9} {graph:>9} {share:>9}".rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of bench_gpu")
    parser.add_argument("--only", default=".", help="a regular expression for the workloads' names")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses")
    parser.add_argument("--seconds", type=float, default=0.03, help="the length of a turn")
    arguments = parser.parse_args()
    device, seconds = arguments.device, arguments.seconds
    names = [name for name in [*MODELS, "confusion_matrix", *OPS] if re.search(arguments.only, name)]

    torch.backends.cudnn.benchmark = True
    bandwidth = copy_bandwidth(device, seconds)
    print(f"PyTorch {torch.__version__} on {device}; a copy moves {bandwidth / 1e3:.0f} GB/s; times in µs")
    print(
        f"{'workload':<30} {'reel':>9} {'PyTorch':>10} {'ratio':>7} {'its TF32':>9} {'its graph':>9} {'of a copy':>9}"
    )
    failed = 0
    for name in names:
        try:
            print(row(name, arguments.program, device, seconds, bandwidth))
        except (subprocess.SubprocessError, RuntimeError) as error:
            print(f"{name:<30} FAILED: {error}")
            failed += 1
    print(f"summary: {len(names)} workloads, of which {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
