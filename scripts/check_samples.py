"""Compiles each C++ sample of some Markdown pages: check_samples.py PAGE..., from the project's root.

A sample without `main` is a function's body. The line before it may be one of these comments:
  <!-- given: DECLARATIONS -->      of the names that it uses without making them
  <!-- in: HEADER NAMESPACE -->     if it belongs in the library's own source
"""

import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SAMPLE = re.compile(r"^(?: *<!-- (given|in): ([^\n]*) -->\n)? *```cpp\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-Iinclude", "-I."]
FRAGMENT_PRAGMA = '#pragma GCC diagnostic ignored "-Wunused-variable"\n'


def programs_in(page: Path) -> Iterator[str]:
    text = page.read_text(encoding="utf-8")
    for match in SAMPLE.finditer(text):
        kind, context, code = match[1], match[2] or "", textwrap.dedent(match[3])
        line = text.count("\n", 0, match.start(3)) + 1
        place = f'#line {line} "{page}"\n'
        if "int main(" in code:
            yield place + code
        elif kind == "in":
            header, namespace = context.split()
            yield f'#include <reel/reel.hpp>\n#include "{header}"\nnamespace {namespace} {{\n{place}{code}}}\n'
        else:
            includes = "".join(re.findall(r"^#include.*\n", code, re.MULTILINE))
            body = re.sub(r"^#include.*", "", code, flags=re.MULTILINE)
            yield (
                f"#include <reel/reel.hpp>\n{includes}{FRAGMENT_PRAGMA}using namespace reel;\n"
                f"void sample({context}) {{\n{place}{body}}}\n"
            )


def compiles(program: str) -> bool:
    command = [os.environ.get("CXX", "c++"), *FLAGS, "-xc++", "-"]
    return subprocess.run(command, input=program, text=True, check=False).returncode == 0


def main() -> int:
    programs = [program for name in sys.argv[1:] for program in programs_in(Path(name))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        good = sum(pool.map(compiles, programs))
    print(f"{good} of {len(programs)} samples compile")
    return 0 if 0 < good == len(programs) else 1


if __name__ == "__main__":
    sys.exit(main())
