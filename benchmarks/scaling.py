#!/usr/bin/env python3
"""How reel's time and memory hold up: beside a second copy, after many steps, and at ten times the size."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sides import Result, Side


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the build folder")
    programs = parser.parse_args().build / "benchmarks"

    def alone(name: str, program: str = "bench_reel", seconds: float = 1, **variables: str) -> Result:
        """In a process of its own, so that the peak memory is this workload's."""
        return Side(programs / program, variables).run(f"^{name}/", seconds).results[name]

    def added(result: Result) -> float:
        return float(result.peak_megabytes - result.start_megabytes)

    print("Two copies at once: the slower one's time over that of one alone")
    for name in ["mlp-mnist", "mlp-wide", "cnn", "gpt"]:
        with ThreadPoolExecutor(2) as pool:
            slower = max(result.time for result in pool.map(alone, [name, name]))
        print(f"  {name:<14} {slower / alone(name).time:.2f}")

    print("A step after 50,000 others over a step after 100")
    for name in ["mlp-digits", "mlp-mnist"]:
        early, late = (alone(name, seconds=0.02, BENCH_WARMUP=str(steps)).time for steps in (100, 50000))
        print(f"  {name:<14} {late / early:.2f}")

    print("Peak memory in MB, of the process and of what the workload added to it")
    for name in ["cnn", "gpt"]:
        ours, peer = alone(name), alone(name, "bench_torch")
        print(
            f"  {name:<14} reel {ours.peak_megabytes:.0f}, {added(ours):.0f}; "
            f"LibTorch {peer.peak_megabytes:.0f}, {added(peer):.0f}"
        )

    print("Memory in MB that steps on ever new shapes of up to 8 MB add, after 100 and after 5,000 of them")
    print(*(f"  {added(alone('tool/changing-shapes', seconds=0.01, BENCH_WARMUP=n)):.0f}" for n in ["100", "5000"]))

    print("At ten times the batch or the tape: the factors of time and of added memory")
    for name in ["mlp-wide", "cnn", "gpt", "rnn", "scalar-chain"]:
        small, large = alone(name), alone(f"tenfold/{name}")
        print(f"  {name:<14} {large.time / small.time:.1f}, {added(large) / max(added(small), 0.1):.1f}")


if __name__ == "__main__":
    main()
