#!/usr/bin/env python3
"""Times reel and LibTorch in turn, in separate processes, and prints the ratios."""

import argparse
import random
import sys
from pathlib import Path

from sides import PEER_AVX2, PEER_MALLOC, Side
from work import FLOPS, bytes_moved

SETS = {"targets": "^[^/]*/real_time|^op/", "near": "^near/", "sweep": "^sweep/|^layer/", "tools": "^tool/"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="targets", help=f"{', '.join(SETS)} or a regular expression")
    parser.add_argument("--build", type=Path, required=True, help="the build folder")
    parser.add_argument("--rounds", type=int, default=5, help="each time is the median of this many turns")
    parser.add_argument("--seconds", type=float, default=0.2, help="the least length of a turn")
    parser.add_argument("--threads", type=int, help="hold both sides to this many threads")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the sweep's shapes")
    return parser.parse_args()


def close_cases(ours: Side, peers: list[Side]) -> str:
    """After a short first turn of the sweep, only these are timed again."""
    close = [
        name
        for name in peers[0].results
        if min(peer.results[name].time for peer in peers) < 1.3 * ours.results[name].time
    ]
    return f"^({'|'.join(close)})/real_time"


def measure(arguments: argparse.Namespace) -> tuple[Side, list[Side]]:
    programs, pattern = arguments.build / "benchmarks", SETS.get(arguments.pattern, arguments.pattern)
    common = {"BENCH_SEED": str(arguments.seed), "BENCH_THREADS": str(arguments.threads or 0)}
    ours = Side(programs / "bench_reel", {**common, **({"REEL_CPU": "avx2"} if arguments.avx2 else {})})
    theirs = {**common, **PEER_MALLOC, **(PEER_AVX2 if arguments.avx2 else {})}
    peers = [Side(programs / "bench_torch", theirs)]
    if not arguments.threads:
        peers.append(Side(programs / "bench_torch", {**theirs, "BENCH_THREADS": "1"}))
    for turn in range(arguments.rounds):
        seconds = arguments.seconds
        if arguments.pattern == "sweep" and turn == 0:
            seconds /= 10
        ours.run(f"^limit/|{pattern}", seconds)
        for peer in peers:
            peer.run(pattern, seconds)
        if arguments.pattern == "sweep" and turn == 0:
            pattern = close_cases(ours, peers)
    return ours, peers


def main() -> None:
    arguments = parse_arguments()
    ours, peers = measure(arguments)
    flops = 1e9 / ours.results.pop("limit/gigaflop").time
    bandwidth = 64e6 / ours.results.pop("limit/64-megabytes").time
    if not ours.results:
        sys.exit(f"no workload matches {arguments.pattern}")

    lines, ratios, agree = {}, {}, True
    for name, result in ours.results.items():
        lines[name] = f"{name:<56} {result.time:>10.2f}"
        if name not in peers[0].results:
            continue
        peer = min((side.results[name] for side in peers), key=lambda candidate: candidate.time)
        ratios[name] = peer.time / result.time
        # Small ops stay in the cache, where the bandwidth of memory is no limit.
        floor = FLOPS.get(name, 0) / flops or (bytes_moved(name) / bandwidth if bytes_moved(name) > 4e6 else 0)
        share = f"{floor / result.time:.0%}" if floor else ""
        lines[name] += f" {peer.time:>12.2f} {ratios[name]:>6.2f}x {result.target:>6g}x {share:>9}"
        if note := result.disagreement(peer):
            lines[name] += note
            agree = False
        elif ratios[name] < result.target:
            lines[name] += "  missed"

    print(f"limits: {flops / 1e3:.0f} GFLOP/s, {bandwidth / 1e3:.0f} GB/s; seed {arguments.seed}")
    print(f"{'workload':<56} {'reel µs':>10} {'LibTorch µs':>12} {'ratio':>7} {'target':>7} {'of limit':>9}")
    for name in sorted(lines, key=lambda name: ratios.get(name, 0)) if "sweep" in arguments.pattern else lines:
        print(lines[name].rstrip())
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
