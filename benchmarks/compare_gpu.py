#!/usr/bin/env python3
"""Times reel and LibTorch on one GPU. The ratio is that of their plain calls, both in true f32.

Two more columns show LibTorch at its defaults, which let cuDNN use TF32, and its steps replayed as a CUDA graph.
"""

import argparse
import math
import re
import subprocess
import sys
from pathlib import Path

from sides import Result, Side, SideError

MODELS = [
    *("scalar-chain", "mlp-tiny", "mlp-digits", "mlp-mnist", "mlp-wide", "cnn", "cnn-5x5", "resnet"),
    *("rnn", "lstm", "lstm-wide", "gpt", "cart-pole", "ode-fit"),
]
SMALL_OPS = [
    *("relu/64x128", "log_softmax/4096x10", "log_softmax/8x21x128x128", "cross_entropy/64x10"),
    *("cross_entropy/4096x1000", "cross_entropy/256x32000", "dense_cross_entropy/4096x1000", "binary_loss/4096x1000"),
]
LARGE_OPS = [
    *("cross_entropy/65536x1000", "relu/65536x1000", "sigmoid/65536x1000", "log_softmax/65536x1000"),
    *("layer_norm/65536x1000", "dropout/65536x1000", "where/65536x1000", "cast/65536x1000", "add_row/65536x1001"),
    *("transpose/8192x8000", "batch_norm/128x128x56x56", "max_pool/128x128x56x56", "depthwise/128x128x56x56"),
    *("conv/64x128x56x56", "attention/4x16x2048x64"),
]
# Each row of the table, and its name in the benchmark programs.
WORKLOADS = {
    **{name: name for name in MODELS},
    "confusion_matrix": "op/confusion_matrix/1000000",
    "nll_loss/8x21x128x128": "op/weighted_nll_loss/8x21x128x128",
    **{name: f"op/{name}" for name in SMALL_OPS},
    **{name: f"gpu/{name}" for name in LARGE_OPS},
}
COPY = "gpu/copy/65536x1000"
# How often forward and backward must read or write an array of the input's size. No cache holds one of these.
PASSES = {
    **dict.fromkeys(["relu/65536x1000", "sigmoid/65536x1000", "log_softmax/65536x1000", "layer_norm/65536x1000"], 5),
    "cross_entropy/65536x1000": 3,
    "cast/65536x1000": 6,
    "add_row/65536x1001": 6,
    "batch_norm/128x128x56x56": 8,
}
USES_CUDNN = "cnn|resnet|lstm|conv|depthwise"


def array_bytes(name: str) -> int:
    return 4 * math.prod(map(int, name.rpartition("/")[2].split("x")))


def measure(arguments: argparse.Namespace, program: str, workload: str, **variables: str) -> Result:
    """The median of five turns, in a process of its own, since one illegal access ends a process's use of the GPU."""
    side = Side(arguments.build / "benchmarks" / program, {"BENCH_DEVICE": arguments.device, **variables})
    if workload not in side.run(f"^{workload}/real_time", arguments.seconds, turns=5, timeout=60).results:
        raise SideError(f"{program} has no workload {workload}")
    return side.results[workload]


def row(arguments: argparse.Namespace, name: str, bandwidth: float) -> tuple[str, bool]:
    """A line of the table, and whether both sides computed the same."""
    own, peer = (measure(arguments, program, WORKLOADS[name]) for program in ("bench_reel", "bench_torch"))
    graph = tf32 = share = ""
    if name in MODELS and arguments.device == "cuda":
        try:
            graph = f"{measure(arguments, 'bench_torch', WORKLOADS[name], BENCH_GRAPH='1').time:.1f}"
        except SideError:
            graph = "refused"  # Not every step can be captured.
    if re.match(USES_CUDNN, name):
        tf32 = f"{measure(arguments, 'bench_torch', WORKLOADS[name], BENCH_TF32='1').time:.1f}"
    if name in PASSES:
        share = f"{PASSES[name] * array_bytes(name) / own.time / bandwidth:.0%}"
    times = f"{own.time:>9.1f} {peer.time:>10.1f} {peer.time / own.time:>6.2f}x {tf32:>9} {graph:>9} {share:>9}"
    note = own.disagreement(peer)
    return f"{name:<30} {times}{note}".rstrip(), not note


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the build folder")
    parser.add_argument("--only", default=".", help="a regular expression for the workloads' names")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses")
    parser.add_argument("--seconds", type=float, default=0.03, help="the least length of a turn")
    arguments = parser.parse_args()
    names = [name for name in WORKLOADS if re.search(arguments.only, name)]

    bandwidth = 2 * array_bytes(COPY) / measure(arguments, "bench_torch", COPY).time
    print(f"On {arguments.device}, a copy moves {bandwidth / 1e3:.0f} GB/s; times in µs")
    print(
        f"{'workload':<30} {'reel':>9} {'LibTorch':>10} {'ratio':>7} {'its TF32':>9} {'its graph':>9} {'of a copy':>9}"
    )
    failed = 0
    for name in names:
        try:
            line, passed = row(arguments, name, bandwidth)
        except (subprocess.SubprocessError, SideError) as error:
            line, passed = f"{name:<30} FAILED: {error}", False
        print(line)
        failed += not passed
    print(f"summary: {len(names)} workloads, of which {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
