"""Runs jobs under mpirun, on this machine alone. Arguments: mpirun, the program of ranks.cpp, and the example."""

import os
import subprocess
import sys
import unittest

MPIRUN, RANKS, EXAMPLE = sys.argv[1:4]
# Open MPI's settings for shared memory and loopback only, with more ranks than cores, also in a container.
ENVIRONMENT = os.environ | {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "127.0.0.1/8",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMP_NUM_THREADS": "1",
}


def job(ranks, *command):
    line = ["timeout", "120", MPIRUN, "-np", str(ranks), *command]
    return subprocess.run(line, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)


class Distributed(unittest.TestCase):
    def assert_job_ends(self, scenario, message):
        result = job(2, RANKS, scenario)
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertRegex(result.stderr, message)

    def test_ranks_reach_the_weights_of_one_process(self):
        for ranks in (2, 3):
            result = job(ranks, RANKS, "agree")
            self.assertEqual(result.returncode, 0, result.stderr)

    def test_a_rank_that_throws_ends_the_job(self):
        self.assert_job_ends("throw", "rank 1: planted failure")

    def test_a_rank_that_returns_early_ends_the_job(self):
        self.assert_job_ends("return", "at the end of run.*must make the same calls")

    def test_unequal_shapes_end_the_job(self):
        self.assert_job_ends("shapes", "sum: the shapes, dtypes or options of rank . differ")

    def test_the_example_learns(self):
        result = job(2, EXAMPLE, "examples/data/digits")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertGreater(float(result.stdout.split()[-1]), 0.9)


unittest.main(argv=sys.argv[:1])
