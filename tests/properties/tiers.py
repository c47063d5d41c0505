"""The CPU tiers agree, and share no code. Arguments: print_programs, and then each tier's static library."""

import itertools
import math
import os
import subprocess
import sys
import unittest
from pathlib import Path

PRINTER, *LIBRARIES = sys.argv[1:]
TIERS = {Path(library).stem.removeprefix("libreel_"): library for library in LIBRARIES}


def functions_in(library):
    """The functions that the linker could take from another object."""
    lines = subprocess.check_output(["nm", "--defined-only", "--demangle", library], text=True).splitlines()
    return {parts[2] for parts in (line.split(maxsplit=2) for line in lines) if len(parts) == 3 and parts[1] in "TW"}


class Tiers(unittest.TestCase):
    def test_every_function_names_its_tier(self):
        # Otherwise the linker might give an old processor, or the portable code, a copy with newer instructions.
        for tier, library in TIERS.items():
            functions = functions_in(library)
            self.assertTrue(any("matmul" in name for name in functions))
            self.assertEqual([name for name in functions if f"{tier}::" not in name], [], tier)

    def test_random_programs_agree(self):
        outcomes = {}
        for tier in TIERS:
            run = subprocess.run(
                [PRINTER], env={**os.environ, "REEL_CPU": tier}, capture_output=True, text=True, check=False
            )
            if "this processor runs only" in run.stderr:
                continue
            self.assertEqual(run.returncode, 0, run.stderr)
            name, *numbers = run.stdout.split()
            self.assertEqual(name, tier)
            self.assertGreater(len(numbers), 100)
            outcomes[tier] = [float(number) for number in numbers]
        for first, second in itertools.combinations(outcomes, 2):
            for a, b in zip(outcomes[first], outcomes[second], strict=True):
                self.assertTrue(math.isclose(a, b, rel_tol=1e-10, abs_tol=1e-12), f"{first}: {a}, {second}: {b}")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
