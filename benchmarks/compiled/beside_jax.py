#!/usr/bin/env python3
"""Times the compiled jobs beside JAX, after checking that both compute the same numbers, and prints a table."""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path

Results = dict[str, dict[str, float]]


def measure(command: list[str], environment: dict[str, str]) -> Results:
    output = subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return {line.pop("job"): line for line in map(json.loads, output.splitlines())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reel", required=True, help="the bench_compiled program")
    parser.add_argument("--python", action="append", required=True, help="a Python with JAX; the fastest counts")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--rounds", type=int, default=3, help="each time is the best of this many runs")
    parser.add_argument("jobs", nargs="*")
    options = parser.parse_args()
    environment = {"REEL_CPU": "avx2", "XLA_FLAGS": "--xla_cpu_max_isa=AVX2"} if options.avx2 else {}
    script = str(Path(__file__).with_name("jobs_jax.py"))
    ours: list[Results] = []
    theirs: list[Results] = []
    for _ in range(options.rounds):
        ours.append(measure([options.reel, *options.jobs], environment))
        theirs += [measure([python, script, *options.jobs], environment) for python in options.python]

    print("| job | plain µs | compiled µs | JAX µs | ratio | first 4 calls, ms | JAX's |\n" + "|---" * 7 + "|")
    for job, first in ours[0].items():
        for run in ours + theirs:
            if not math.isclose(run[job]["check"], first["check"], rel_tol=1e-3):
                sys.exit(f"{job}: the results differ: {first['check']} and {run[job]['check']}")
        plain, compiled, start = (min(run[job][key] for run in ours) for key in ("plain", "compiled", "first_calls"))
        peer, peer_start = (min(run[job][key] for run in theirs) for key in ("compiled", "first_calls"))
        cells = (plain, compiled, peer, peer / compiled, start / 1000, peer_start / 1000)
        print(f"| {job} | " + " | ".join(f"{float(f'{cell:.3g}'):,g}" for cell in cells) + " |")


if __name__ == "__main__":
    main()
