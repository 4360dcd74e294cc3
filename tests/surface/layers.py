#!/usr/bin/env python3
"""Checks that imports point one way: no circle among a crate's top-level modules, and none that passes through a folder.

Files of one folder may import each other, and a module may use what its parent defines. Tests are left out.
"""

import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

Module = tuple[str, ...]


def code_of(file: Path) -> str:
    """The file without its comments, strings and test module."""
    # rustfmt puts the closing brace of a top-level module at the start of a line.
    test_module = r"#\[cfg\(test\)\]\s*mod \w+ \{.*?^\}"
    text = re.sub(test_module, "", file.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    return re.sub(r"""//[^\n]*|'\\?"'|\br(#*)".*?"\1|"(?:\\.|[^"\\])*\"""", "", text, flags=re.DOTALL)


def use_paths(tree: str) -> Iterator[tuple[Module, str]]:
    """Each path in the tree of a `use`, with the name that it is imported under."""
    prefixes: list[list[str]] = []
    path: list[str] = []
    alias = None
    for token in re.findall(r"as \w+|\w+|[{},]", tree + ","):
        if token == "{":
            prefixes.append(path)
            path = []
        elif token in "},":
            whole = [part for prefix in prefixes for part in prefix] + path
            if path:
                whole = whole[:-1] if path == ["self"] else whole
                yield tuple(whole), alias or whole[-1]
            path, alias = [], None
            if token == "}":
                prefixes.pop()
        elif token.startswith("as "):
            alias = token.removeprefix("as ")
        else:
            path.append(token)


class Crate:
    """The modules of one crate, with the names that each imports and the paths that each uses."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.names: dict[Module, dict[str, Module]] = {}
        self.paths: dict[Module, list[Module]] = {}
        for file in sorted(source.rglob("*.rs")):
            parts = file.relative_to(source).with_suffix("").parts
            if not {"tests", "fuzz", "bin"} & set(parts):
                self.read(parts[:-1] if parts[-1] in ("mod", "lib") else parts, code_of(file))

    def read(self, module: Module, code: str) -> None:
        uses = [use for tree in re.findall(r"\buse\s([^;]+);", code) for use in use_paths(tree)]
        rest = re.sub(r"\buse\s[^;]+;|\bpub\([^)]*\)", "", code)
        inline = [tuple(path.split("::")) for path in re.findall(r"(?<![\w:])\w+(?:::\w+)+", rest)]
        self.names[module] = {name: path for path, name in uses}
        self.paths[module] = [path for path, _ in uses] + inline

    def home(self, module: Module, path: Module) -> Module:
        """The module that defines what `path` means inside `module`, following re-exports."""
        for position, part in enumerate(path):
            if part == "crate":
                module = ()
            elif part == "super":
                module = module[:-1]
            elif (*module, part) in self.names:
                module = (*module, part)
            elif part != "self":
                imported = self.names.get(module, {}).get(part)
                is_ours = imported and imported[0] != part
                return self.home(module, imported + path[position + 1 :]) if imported and is_ours else module
        return module

    def circles(self) -> Iterator[str]:
        """Describes each forbidden circle of imports."""
        imports: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for module, paths in self.paths.items():
            for target in {self.home(module, path) for path in paths}:
                depth = next((at for at, (a, b) in enumerate(zip(module, target, strict=False)) if a != b), None)
                if depth is not None:
                    imports[module[:depth]][module[depth]].add(target[depth])
        for parent, graph in imports.items():
            folder = self.source.joinpath(*parent)
            for start in sorted(graph):
                if (not parent or (folder / start).is_dir()) and (circle := circle_through(graph, start)):
                    yield f"{folder.relative_to(self.source.parent)}: {' -> '.join(circle)}"


def circle_through(graph: dict[str, set[str]], start: str) -> list[str] | None:
    """A shortest path from `start` back to itself, or None if there is none."""
    ways = [[start]]
    seen = set()
    for way in ways:
        for step in sorted(graph.get(way[-1], ())):
            if step == start:
                return [*way, step]
            if step not in seen:
                seen.add(step)
                ways.append([*way, step])
    return None


# Small crates in which `b.rs` imports from `a`. Each gives the rest of its files, and whether they close a circle.
SELF_TESTS: list[tuple[dict[str, str], bool]] = [
    ({"a.rs": "use crate::b::B;"}, True),
    ({"a.rs": "use crate::{c::C, b::{self as other}};"}, True),
    ({"a.rs": "fn f() { super::b::g() }"}, True),
    ({"a.rs": "use crate::B;", "lib.rs": "pub use b::B;"}, True),
    ({"a.rs": "use crate::c::C;", "c.rs": "use crate::b::*;"}, True),
    ({"a/mod.rs": "mod inner;", "a/inner.rs": "use super::super::b::B;"}, True),
    ({"a.rs": "#[cfg(test)]\nmod tests {\n}\nuse crate::b::B;"}, True),
    ({"a.rs": 'const Q: char = \'"\'; use crate::b::B; const S: &str = "x";'}, True),
    ({"a.rs": '// use crate::b::B;\nconst S: &str = "crate::b::B";'}, False),
    ({"a.rs": "#[cfg(test)]\nmod tests {\n    use crate::b::B;\n}"}, False),
]


def check_self() -> None:
    """Exits unless the known circles are found, so that a mistake in the parsing above cannot pass as success."""
    for files, has_circle in SELF_TESTS:
        with tempfile.TemporaryDirectory() as folder:
            for name, code in ({"lib.rs": "", "b.rs": "use crate::a::A;"} | files).items():
                file = Path(folder, name)
                file.parent.mkdir(exist_ok=True)
                file.write_text(code, encoding="utf-8")
            if any(Crate(Path(folder)).circles()) != has_circle:
                sys.exit(f"FAIL layers.py misjudges {files}")


def main() -> int:
    check_self()
    sources = [file.parent for pattern in ("*/src/lib.rs", "*/*/src/lib.rs") for file in sorted(ROOT.glob(pattern))]
    failed = 0
    for source in sources:
        circles = list(Crate(source).circles())
        failed += bool(circles)
        for circle in circles:
            print(f"FAIL imports go in a circle in {source.parent.relative_to(ROOT)}/{circle}")
    print(f"layers: {len(sources) - failed} passed, {failed} failed")
    return 1 if failed or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
