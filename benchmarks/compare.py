#!/usr/bin/env python3
"""Times reel and LibTorch in turn, in separate processes, and prints the ratios."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

# LibTorch would otherwise pay for page faults on large tensors. reel runs without these.
PEER_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
PEER_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "OPENBLAS_CORETYPE": "Haswell"}


@dataclass
class Result:
    check: float
    target: float
    times: list[float] = field(default_factory=list)

    @property
    def time(self) -> float:
        return statistics.median(self.times)


@dataclass
class Side:
    """One program with one setting."""

    program: Path
    variables: dict[str, str]
    results: dict[str, Result] = field(default_factory=dict)

    def run(self, pattern: str, seconds: float) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        flags = [f"--benchmark_filter={pattern}", f"--benchmark_min_time={seconds}", "--benchmark_format=json"]
        output = subprocess.check_output([self.program, *flags], env={**inherited, **self.variables})
        if not output:
            sys.exit(f"no workload matches {pattern}")
        for row in json.loads(output)["benchmarks"]:
            name = row["name"].removesuffix("/real_time")
            self.results.setdefault(name, Result(row["check"], row["target"])).times.append(row["real_time"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="-^sweep/", help="a regular expression for the workloads' names")
    parser.add_argument("--build", type=Path, required=True, help="the build folder")
    parser.add_argument("--rounds", type=int, default=5, help="each time is the median of this many turns")
    parser.add_argument("--seconds", type=float, default=0.2, help="the least length of a turn")
    parser.add_argument("--threads", type=int, help="hold both sides to this many threads")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--sort", action="store_true", help="list the worst ratio first")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    programs = arguments.build / "benchmarks"
    ours = Side(programs / "bench_reel", {"BENCH_THREADS": str(arguments.threads or 0)})
    peer_variables = PEER_MALLOC | (PEER_AVX2 if arguments.avx2 else {})
    peer_threads = [arguments.threads] if arguments.threads else [1, 0]
    peers = [Side(programs / "bench_torch", peer_variables | {"BENCH_THREADS": str(n)}) for n in peer_threads]
    if arguments.avx2:
        ours.variables["REEL_CPU"] = "avx2"
    for _ in range(arguments.rounds):
        for side in [ours, *peers]:
            side.run(arguments.pattern, arguments.seconds)

    rows = []
    for name, result in ours.results.items():
        peer = min((side.results[name] for side in peers), key=lambda candidate: candidate.time)
        ratio = peer.time / result.time
        agrees = math.isclose(result.check, peer.check, rel_tol=2e-3, abs_tol=1e-6)
        verdict = "" if ratio >= result.target else "missed"
        if not agrees:
            verdict = f"DIFFERENT RESULTS: {result.check:g} and {peer.check:g}"
        line = f"{name:<44} {result.time:>10.2f} {peer.time:>12.2f} {ratio:>6.2f}x {result.target:>6g}x  {verdict}"
        rows.append((ratio, agrees, line.rstrip()))
    print(f"{'workload':<44} {'reel µs':>10} {'LibTorch µs':>12} {'ratio':>7} {'target':>7}")
    for _, _, line in sorted(rows) if arguments.sort else rows:
        print(line)
    sys.exit(0 if all(agrees for _, agrees, _ in rows) else 1)


if __name__ == "__main__":
    main()
