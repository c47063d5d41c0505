"""Finds public functions without a doc comment, and public names that no page has: check_reference.py PAGE..."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HEADERS = "#include <reel/distributed.hpp>\n#include <reel/xtensor.hpp>\n"
CLANG = ["clang++-19", "-std=c++20", "-w", "-fno-relaxed-template-template-args", "-fsyntax-only", "-Iinclude"]
INTERNAL = {"detail", "Iterator", "TensorArg", "TensorOrNumber", "Group"}
SHARED_BASES = {"BatchNorm", "Configured", "Loss", "Recurrent", "RecurrentCell"}
# What C++ itself, or the comment of the class, explains.
CONVENTIONAL = {"operator=", "operator()", "operator==", "begin", "end", "forward"}


@dataclass
class Name:
    text: str
    scope: str
    has_comment: bool


def public_names(scope: dict[str, Any], is_public: bool = True) -> Iterator[Name]:
    for node in scope.get("inner", []):
        kind, name = node.get("kind", ""), node.get("name", "")
        if kind == "AccessSpecDecl":
            is_public = node["access"] == "public"
        if not is_public or name in INTERNAL or node.get("isImplicit") or "parentDeclContextId" in node:
            continue
        if kind in ("FunctionTemplateDecl", "ClassTemplateDecl", "FriendDecl"):
            yield from public_names({**node, "name": scope.get("name", "")})
        elif kind == "NamespaceDecl":
            yield from public_names(node)
        elif kind == "CXXRecordDecl" and node.get("completeDefinition"):
            if (
                node.get("bases") and name not in SHARED_BASES
            ):  # A module, an optimizer or a schedule, and not a struct of options.
                yield Name(name, scope.get("name", ""), True)
            yield from public_names(node, node["tagUsed"] == "struct")
        elif kind in ("FunctionDecl", "CXXMethodDecl") and name not in CONVENTIONAL:
            has_comment = any(part.get("kind") == "FullComment" for part in node.get("inner", []))
            yield Name(name, scope.get("name", ""), has_comment)


def read_names() -> list[Name]:
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=reel"]
    text = subprocess.run([*CLANG, *dump, "-xc++", "-"], input=HEADERS, stdout=subprocess.PIPE, text=True, check=True)
    # Clang prints one document for each block of the namespace.
    blocks = json.loads("[" + text.stdout.replace("\n}\n{", "\n},\n{") + "]")
    return list(public_names({"inner": [block for block in blocks if block.get("name") == "reel"]}))


def main() -> int:
    names = read_names()
    pages = "".join(Path(page).read_text(encoding="utf-8") for page in sys.argv[1:])
    mentioned = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`\n]+`", pages, re.DOTALL))))
    # One comment serves all overloads, and a free function's serves the member of Tensor.
    commented = {(name.scope, name.text) for name in names if name.has_comment}
    commented |= {("Tensor", text) for scope, text in commented if scope == "reel"}
    faults = {
        f"{name.scope}::{name.text} has no doc comment" for name in names if (name.scope, name.text) not in commented
    } | {
        f"{name.scope}::{name.text} is on no page"
        for name in names
        if name.text not in mentioned and not name.text.startswith("operator")
    }
    print("\n".join(sorted(faults)) or f"{len(commented)} public names are documented")
    return 1 if faults or not names else 0


if __name__ == "__main__":
    sys.exit(main())
