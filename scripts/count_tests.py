"""Prints `N passed, N failed` from meson's testlog.json, counting the cases inside each test program."""

import json
import re
import sys
from pathlib import Path


def count_cases(output: str) -> tuple[int, int]:
    """The passed and failed cases in a summary of doctest or unittest; none if there is no summary."""
    if doctest := re.findall(r"test cases: *\d+ \| *(\d+) passed \| *(\d+) failed", output):
        return sum(int(passed) for passed, _ in doctest), sum(int(failed) for _, failed in doctest)
    if unittest := re.search(r"^Ran (\d+) tests? in .*\n\n(.*)", output, re.MULTILINE):
        others = {kind: int(count) for kind, count in re.findall(r"(\w+)=(\d+)", unittest[2])}
        return max(int(unittest[1]) - sum(others.values()), 0), others.get("failures", 0) + others.get("errors", 0)
    return 0, 0


def main() -> None:
    all_passed = all_failed = 0
    for line in Path(sys.argv[1]).read_text(encoding="utf-8").splitlines():
        test = json.loads(line)
        if test["result"] == "SKIP":
            continue
        passed, failed = count_cases(f"{test.get('stdout', '')}\n{test.get('stderr', '')}")
        # A program with no summary is one case, and so is a crash or a planted fault that was caught.
        if test["result"] == "EXPECTEDFAIL":
            passed, failed = 1, 0
        elif test["result"] == "OK":
            passed, failed = max(passed, 1), 0
        else:
            failed = max(failed, 1)
        all_passed += passed
        all_failed += failed
    print(f"{all_passed} passed, {all_failed} failed")


if __name__ == "__main__":
    main()
