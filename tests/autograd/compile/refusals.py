"""Misuses of `compile` fail to compile, with a message that says what to do: refusals.py INCLUDE COMPILER..."""

import subprocess
import sys

PROGRAM = """
#include <reel/reel.hpp>
using namespace reel;
void misuses(Tensor w) {
  compile([&](const Tensor& x) { return w * x; });
  compile([](Tensor& x) { x = x + 1; })(w);
  compile([](const Tensor& x) { return x.size(0); })(w);
  compile([](const TensorOptions& options) { return ones({}, options); })(TensorOptions{});
}
"""
MESSAGES = ["Pass what it captures as an argument", "as const Tensor&", "must return a Tensor", "arguments must be"]

command = [*sys.argv[2:], "-std=c++20", "-fsyntax-only", "-I", sys.argv[1], "-xc++", "-"]
result = subprocess.run(command, input=PROGRAM, text=True, capture_output=True, check=False)
errors = [line for line in result.stderr.splitlines() if "error" in line]
for message in MESSAGES:
    assert any(message in line for line in errors), (message, result.stderr)
