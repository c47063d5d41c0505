"""Runs the two benchmark programs, each at its best."""

import json
import math
import os
import statistics
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

# LibTorch would otherwise pay for page faults on large tensors. reel runs without these.
PEER_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
PEER_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENBLAS_L2_SIZE": "512",
}


class SideError(Exception):
    """A benchmark program has failed."""


@dataclass
class Result:
    check: float
    late_check: float
    target: float
    peak_megabytes: float
    start_megabytes: float
    times: list[float] = field(default_factory=list)

    @property
    def time(self) -> float:
        """In microseconds."""
        return statistics.median(self.times)

    def disagreement(self, other: "Result") -> str:
        """A note for the table, which is empty if the two computed the same."""
        if math.isclose(self.check, other.check, rel_tol=2e-3, abs_tol=1e-6):
            return ""
        return f"  DIFFERENT RESULTS: {self.check:g} and {other.check:g}"


@dataclass
class Side:
    """One program with one setting."""

    program: Path
    variables: dict[str, str] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)

    def run(self, pattern: str, seconds: float, turns: int = 1, timeout: float | None = None) -> "Side":
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        flags = [f"--benchmark_filter={pattern}", f"--benchmark_min_time={seconds}", "--benchmark_format=json"]
        done = subprocess.run(
            [self.program.resolve(), *flags, f"--benchmark_repetitions={turns}"],
            env={**inherited, **self.variables},
            cwd=Path(__file__).parent.parent,
            capture_output=True,
            text=True,
            check=False,
            timeout=timeout,
        )
        if done.returncode != 0:
            raise SideError(f"{self.program.name} failed: {done.stderr}")
        for row in json.loads(done.stdout)["benchmarks"] if done.stdout else []:
            if row["run_type"] == "aggregate":
                continue
            result = Result(
                row["check"], row["late_check"], row["target"], row["peak_megabytes"], row["start_megabytes"]
            )
            self.results.setdefault(row["name"].removesuffix("/real_time"), result).times.append(row["real_time"])
        return self
