#!/usr/bin/env python3
"""Times reel and LibTorch on one GPU. The ratio is that of their plain calls, both in true f32.

Further columns show LibTorch at its defaults, which let cuDNN use TF32, and each side's replayed steps: reel's from
`compile`, and LibTorch's as a CUDA graph. If LibTorch fails or has not been built, reel is still timed.
"""

import argparse
import math
import re
import subprocess
import sys
import time
from dataclasses import dataclass, field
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
# Past the first recordings of a compiled step, which come at short intervals.
WARMUP = "60"
PEER_SECONDS = 100


def array_bytes(name: str) -> int:
    return 4 * math.prod(map(int, name.rpartition("/")[2].split("x")))


def measure(
    arguments: argparse.Namespace, program: str, names: list[str], timeout: float, **variables: str
) -> dict[str, Result]:
    """Five turns of each workload, in one process. If that fails, it says why, and there are no results."""
    side = Side(arguments.build / "benchmarks" / program, {"BENCH_DEVICE": arguments.device, **variables})
    workloads = {name: WORKLOADS.get(name, name) for name in names}
    try:
        side.run(f"^({'|'.join(workloads.values())})/real_time", arguments.seconds, turns=5, timeout=timeout)
    except (subprocess.SubprocessError, SideError, OSError, ValueError) as error:
        print(f"{', '.join(names)} with {side.variables}: {str(error).strip()[:600]}")
        return {}
    return {name: side.results[workload] for name, workload in workloads.items() if workload in side.results}


def measure_peer(
    arguments: argparse.Namespace, names: list[str], deadline: float, **variables: str
) -> dict[str, Result]:
    """LibTorch takes seconds to start on a GPU, so its workloads share a process. One that fails is tried in halves."""
    if not names or time.monotonic() >= deadline:
        return {}
    results = measure(arguments, "bench_torch", names, deadline - time.monotonic(), **variables)
    if not results and (half := len(names) // 2):
        for part in (names[:half], names[half:]):
            results |= measure_peer(arguments, part, deadline, **variables)
    return results


@dataclass
class Peer:
    """LibTorch's results, by the name of their row."""

    plain: dict[str, Result] = field(default_factory=dict)
    graph: dict[str, Result] = field(default_factory=dict)
    tf32: dict[str, Result] = field(default_factory=dict)


def time_peer(arguments: argparse.Namespace, names: list[str]) -> Peer:
    deadline = time.monotonic() + PEER_SECONDS
    # The copy goes first and alone, to show at once if LibTorch cannot run at all.
    peer = Peer(measure_peer(arguments, [COPY], deadline))
    if peer.plain:
        peer.plain |= measure_peer(arguments, names, deadline)
    if peer.plain and arguments.device == "cuda":
        peer.tf32 = measure_peer(arguments, [n for n in names if re.match(USES_CUDNN, n)], deadline, BENCH_TF32="1")
        peer.graph = measure_peer(arguments, [n for n in names if n in MODELS], deadline, BENCH_REPLAY="1")
    return peer


def measure_own(arguments: argparse.Namespace, name: str, **variables: str) -> Result | None:
    """In a process of its own, since one illegal access ends a process's use of the GPU."""
    return measure(
        arguments, "bench_reel", [name], 30, BENCH_WARMUP=WARMUP if name in MODELS else "0", **variables
    ).get(name)


def line(name: str, *cells: str) -> str:
    return f"{name:<30}" + "".join(f"{cell:>10}" for cell in cells)


def row(arguments: argparse.Namespace, name: str, peer: Peer, bandwidth: float) -> tuple[str, str]:
    """A line of the table, and what is wrong with it. LibTorch's graph may be missing: not every step has one."""
    own, theirs = measure_own(arguments, name), peer.plain.get(name)
    compiled = measure_own(arguments, name, BENCH_REPLAY="1") if name in MODELS else None
    results = (own, theirs, peer.tf32.get(name), compiled, peer.graph.get(name))
    times = [f"{result.time:.1f}" if result else "" for result in results]
    ratio = f"{theirs.time / own.time:.2f}x" if own and theirs else ""
    share = f"{PASSES[name] * array_bytes(name) / own.time / bandwidth:.0%}" if own and name in PASSES else ""
    if not own or (name in MODELS and not compiled):
        problem = "  FAILED in reel"
    elif compiled and compiled.late_check != own.late_check:
        problem = f"  DIFFERENT WHEN COMPILED: {own.late_check} and {compiled.late_check}"
    else:
        problem = own.disagreement(theirs) if theirs else "  FAILED in LibTorch"
    return line(name, *times[:2], ratio, *times[2:], share), problem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the build folder")
    parser.add_argument("--only", default=".", help="a regular expression for the workloads' names")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses")
    parser.add_argument("--seconds", type=float, default=0.03, help="the least length of a turn")
    arguments = parser.parse_args()
    names = [name for name in WORKLOADS if re.search(arguments.only, name)]

    peer = time_peer(arguments, names)
    copy = peer.plain.get(COPY) or measure_own(arguments, COPY)
    bandwidth = 2 * array_bytes(COPY) / copy.time if copy else math.nan
    print(f"On {arguments.device}, a copy moves {bandwidth / 1e3:.0f} GB/s; times in µs")
    print(line("workload", "reel", "LibTorch", "ratio", "its TF32", "compiled", "its graph", "of a copy"))
    failed = 0
    for name in names:
        text, problem = row(arguments, name, peer, bandwidth)
        print((text + problem).rstrip())
        failed += bool(problem)
    print(f"summary: {len(names)} workloads, of which {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
