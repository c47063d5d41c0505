"""Runs clang-tidy on some files: tidy.py BUILD FILE..., from the project's root.

Most of its time goes into the standard headers, so files with the same flags are checked as one unit.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Flags = tuple[str, ...]
CLANG_FLAGS = (
    "-Wno-unknown-warning-option",
    "-fno-relaxed-template-template-args",  # Clang 19 cannot parse xtensor 0.24 without it.
    "-Wno-deprecated",  # That flag is, and so are parts of GCC 12's own std::stable_sort.
)
# What a file may need that the build has not found.
OPTIONAL_HEADERS = re.compile(r"#include <(torch/|ATen/|mpi\.h)")


def flags_for_clang(command: str, build: Path) -> Flags:
    """Those that bear on parsing, less the include folders within the build, which differ from target to target."""
    flags = []
    words = iter(shlex.split(command))
    for word in words:
        if word in ("-isystem", "-include", "-idirafter"):
            flags += [word, str(build / next(words))]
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


def group_files(files: list[Path], commands: dict[Path, Flags]) -> dict[Flags, list[Path]]:
    groups: dict[Flags, list[Path]] = defaultdict(list)
    included = {path for file in files for path in includes_of(file)}
    # The tests compile each .cu file as host C++, by way of a generated file.
    emulation = next(flags for file, flags in commands.items() if file.name.endswith("_cu.cpp"))
    commands = commands | {file: emulation for file in files if file.suffix == ".cu"}
    for file in files:
        if file in commands:
            groups[commands[file]].append(file)
        elif file in included or file.is_relative_to(Path("tests/backends/cuda/emulation/include").resolve()):
            continue
        elif needs_optional_header(file):
            print(f"clang-tidy skips {file}, which this build does not compile")
        else:
            neighbour = max(commands, key=lambda other: len(os.path.commonpath([file, other])))
            groups[commands[neighbour]].append(file)
    return groups


def run_on_unit(tool: list[str], flags: list[str], files: list[Path]) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", prefix="unit-", suffix=".cpp", encoding="utf-8") as unit:
        unit.writelines(f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n' for file in files)
        unit.flush()
        return subprocess.run([*tool, unit.name, *flags], capture_output=True, text=True, check=False)


def split_clashes(flags: Flags, files: list[Path]) -> list[list[Path]]:
    """Units that compile, though files may give one local name different meanings."""
    if len(files) == 1:
        return [files]
    parse = run_on_unit(["clang++-19", "-fsyntax-only", "-w", "-ferror-limit=0"], list(flags), files)
    if parse.returncode == 0:
        return [files]
    blamed = {files[int(line) - 1] for line in re.findall(r"included from \S*unit-\w+\.cpp:(\d+)", parse.stderr)}
    if not 0 < len(blamed) < len(files):
        blamed = set(files[len(files) // 2 :])
    kept = [file for file in files if file not in blamed]
    return split_clashes(flags, kept) + split_clashes(flags, sorted(blamed))


def check(flags: Flags, files: list[Path]) -> bool:
    clean = True
    for unit in split_clashes(flags, files):
        result = run_on_unit(["clang-tidy-19", "--quiet", "--config-file=.clang-tidy"], ["--", *flags], unit)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
            clean = False
    return clean


def main() -> int:
    groups = group_files([Path(name).resolve() for name in sys.argv[2:]], read_commands(Path(sys.argv[1]).resolve()))
    largest_first = sorted(groups, key=lambda flags: -len(groups[flags]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(pool.map(lambda flags: check(flags, groups[flags]), largest_first))
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
