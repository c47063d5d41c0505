"""Runs clang-tidy on some files: tidy.py BUILD FILE..., from the project's root.

Most of its time goes into the standard headers, so the files of each part of the project are checked as one unit.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Flags = tuple[str, ...]
Unit = dict[Path, Flags]
CLANG_FLAGS = (
    "-Wno-unknown-warning-option",
    "-fno-relaxed-template-template-args",  # Clang 19 cannot parse xtensor 0.24 without it.
    "-Wno-deprecated",  # That flag is, and so are parts of GCC 12's own std::stable_sort.
    "-Wno-return-type",  # A renamed main has none. The compiler still checks this.
)
PARTS = (
    "benchmarks",
    "examples",
    "tests/backends/cuda/emulation",
    "tests/backends/cuda",
    "tests/fuzz",
    "tests",
)
ONLY_INCLUDED = ("pch", "tests/backends/cuda/emulation/include")
ENTRIES = ("main", "LLVMFuzzerTestOneInput")
# What a file may need that the build has not found.
OPTIONAL_HEADERS = re.compile(r"#include <(torch/|ATen/|mpi\.h)")


def flags_for_clang(command: str, build: Path) -> Flags:
    """Those that bear on parsing, less the include folders within the build, which differ from target to target."""
    flags = []
    words = iter(shlex.split(command))
    for word in words:
        if word in ("-isystem", "-include", "-idirafter"):
            flags.append(f"{word}{build / next(words)}")
        elif word.startswith("-I"):
            folder = (build / word[2:]).resolve()
            if not folder.is_relative_to(build):
                flags.append(f"-I{folder}")
        elif word.startswith(
            ("-D", "-U", "-std=", "-isystem", "-m", "-fopenmp", "-fno-exceptions", "-Wall", "-Wextra", "-Wno-")
        ):
            flags.append(word)
    return (*flags, f"-I{build}", *CLANG_FLAGS)


def read_commands(build: Path) -> dict[Path, Flags]:
    """A file that is compiled once per CPU tier counts once."""
    commands: dict[Path, Flags] = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        commands.setdefault((build / entry["file"]).resolve(), flags_for_clang(entry["command"], build))
    return commands


def includes_of(file: Path) -> list[Path]:
    names = re.findall(r'#include "(.*)"', file.read_text(encoding="utf-8"))
    return [path for name in names if (path := (file.parent / name).resolve()).is_file()]


def needs_optional_header(file: Path) -> bool:
    return any(OPTIONAL_HEADERS.search(path.read_text(encoding="utf-8")) for path in [file, *includes_of(file)])


def part_of(file: Path, flags: Flags) -> str:
    """Files of one part can be compiled together."""
    if any(flag.startswith("-DREEL_TIER=") for flag in flags):
        return "tier"
    if "-DEigen=reel_Eigen" in flags:
        return "eigen"
    if file.suffix == ".cu":
        return "cuda"
    path = file.relative_to(Path.cwd())
    return next((folder for folder in PARTS if path.is_relative_to(folder)), "library")


def find_units(files: list[Path], commands: dict[Path, Flags]) -> list[Unit]:
    units: dict[str, Unit] = defaultdict(dict)
    included = {path for file in files for path in includes_of(file)}
    # The tests compile each .cu file as host C++, by way of a generated file.
    emulation = next(flags for file, flags in commands.items() if file.name.endswith("_cu.cpp"))
    commands = commands | {file: emulation for file in files if file.suffix == ".cu"}
    for file in files:
        if file in commands:
            flags = commands[file]
        elif file in included or any(file.is_relative_to(Path(folder).resolve()) for folder in ONLY_INCLUDED):
            continue
        elif needs_optional_header(file):
            print(f"clang-tidy skips {file}, which this build does not compile")
            continue
        else:
            flags = commands[max(commands, key=lambda other: len(os.path.commonpath([file, other])))]
        units[part_of(file, flags)][file] = flags
    return sorted(units.values(), key=len, reverse=True)


def run_on(unit: Unit, command: Callable[[str, list[str]], list[str]]) -> subprocess.CompletedProcess[str]:
    """Runs `command(source, flags)` on a source file that includes all files of the unit."""
    flags = list(dict.fromkeys(flag for own in unit.values() for flag in own))
    # Programs come last, since they open namespaces, and each one's entry point gets a name of its own.
    files = sorted(unit, key=lambda file: any(f"int {name}(" in file.read_text(encoding="utf-8") for name in ENTRIES))
    with tempfile.NamedTemporaryFile("w", prefix="unit-", suffix=".cpp", encoding="utf-8") as source:
        for number, file in enumerate(files):
            source.writelines(f"#undef {name}\n#define {name} {name}_{number}\n" for name in ENTRIES)
            source.write(f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n')
        source.flush()
        return subprocess.run(command(source.name, flags), capture_output=True, text=True, check=False)


def without_clashes(unit: Unit) -> list[Unit]:
    """Files whose local names clash with those of earlier ones go to a unit of their own."""
    result = run_on(
        unit, lambda source, flags: ["clang++-19", "-fsyntax-only", "-w", "-ferror-limit=0", source, *flags]
    )
    failing = {Path(name) for name in re.findall(r"^(.*?):\d+:\d+: error", result.stderr, re.MULTILINE)}
    rest = {file: flags for file, flags in unit.items() if file not in failing}
    if len(rest) in (0, len(unit)):
        return [unit]
    return [rest, *without_clashes({file: flags for file, flags in unit.items() if file in failing})]


def check(unit: Unit) -> bool:
    tidy = ["clang-tidy-19", "--quiet", "--config-file=.clang-tidy"]
    result = run_on(unit, lambda source, flags: [*tidy, source, "--", *flags])
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    units = find_units([Path(name).resolve() for name in sys.argv[2:]], read_commands(Path(sys.argv[1]).resolve()))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(pool.map(check, [part for parts in pool.map(without_clashes, units) for part in parts]))
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
