"""Gathers the headers to install: stage_headers.py SOURCE_ROOT OUT DEPFILE.

They are those in include/reel/, and all that these reach. The library's folders go below OUT, which is reel/.
"""

import re
import shutil
import sys
from pathlib import Path


def main() -> None:
    root, out, depfile = Path(sys.argv[1]).resolve(), Path(sys.argv[2]), Path(sys.argv[3])
    public = root / "include/reel"
    shutil.rmtree(out, ignore_errors=True)
    headers = sorted(public.glob("*.hpp"))
    for header in headers:  # The list grows on the way.
        text = header.read_text(encoding="utf-8")
        for name in re.findall(r'^#include "(.*)"', text, re.MULTILINE):
            if (included := (header.parent / name).resolve()) not in headers:
                headers.append(included)
        is_public = header.parent == public
        copy = out / header.relative_to(public if is_public else root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(text.replace('#include "../../', '#include "') if is_public else text, encoding="utf-8")
    inputs = " ".join(str(path).replace(" ", "\\ ") for path in [public, *headers])
    depfile.write_text(f"{out}: {inputs}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
