#!/usr/bin/env python3
"""Compares the public API and every --help with the snapshots beside this file, or with --write records them.

The API is read from rustdoc's pages. Unlike its JSON, they need no unstable flag, and they show what a crate re-exports.
"""

import difflib
import html
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
CRATES = ["ripple_engine", "ripple_api"]
SIGNATURE = re.compile(r'<pre class="rust item-decl">(.*?)</pre>|<h([34]) class="code-header">(.*?)</h\2>', re.DOTALL)
UNPROMISED = re.compile(r"\b(Freeze|Unpin|UnsafeUnpin|UnwindSafe|RefUnwindSafe|StructuralPartialEq) for ")
# A link to the page of an item in an internal crate, which users cannot name.
LEAK = re.compile(r'href="[./]*ripple_(?:storage|planner|functions)/([^"#]*)')


def lines_of(markup: str) -> list[str]:
    markup = re.sub(r"<summary.*?</summary>|<a [^>]*tooltip.*?</a>", "", markup, flags=re.DOTALL)
    return html.unescape(re.sub(r"<.*?>", "", re.sub(r"</?div.*?>", "\n", markup))).splitlines()


def plain(markup: str) -> str:
    """A signature as one line of text."""
    text = " ".join(" ".join(lines_of(markup)).split())
    return re.sub(r",? (\))", r"\1", text.replace("( ", "(")).removesuffix(",")


def signatures(page: str) -> list[str]:
    """An item's declaration, its own methods, and the traits that it implements, of the automatic ones Send and Sync."""
    declared, methods, impls, header = [], [], [], ""
    for found in SIGNATURE.finditer(page.partition('<h2 id="blanket-implementations"')[0]):
        text = plain(found[1] or found[3]) + "".join(f"  // INTERNAL: {leak}" for leak in LEAK.findall(found[0]))
        if found[1]:
            # A line for each field or variant, so that adding one removes no line. A second declaration is an alias's.
            declared = declared or [line.rstrip() for line in lines_of(found[1]) if line.strip()]
            declared += [text] * ("// INTERNAL" in text)
        elif found[2] == "3":
            header = text if text.startswith("impl") and " for " in text else ""
            impls += [header] * bool(header and not UNPROMISED.search(header))
        elif header and text.startswith("type "):
            impls.append(f"{header} {{ {text} }}")
        elif text.startswith("pub "):
            methods.append(text)
    return declared + sorted(methods) + sorted(impls)


def api(docs: Path) -> str:
    index = (docs / "index.html").read_text()
    lines = [plain(export) for export in re.findall(r'<dt id="reexport\..*?">(.*?)</dt>', index)]
    listing = (docs / "all.html").read_text()
    for page, name in sorted(re.findall(r'<li><a href="([\w/]+\.\w+\.html)">(.*?)</a>', listing), key=lambda x: x[1]):
        lines += ["", f"// {plain(name)}", *signatures((docs / page).read_text())]
    return "\n".join(lines) + "\n"


def helps(binary: Path, *command: str) -> Iterator[str]:
    text = subprocess.check_output([binary, *command, "--help"], env={"COLUMNS": "120"}, text=True)
    # The flags of any command are listed once.
    shown = re.sub(r"\nAny command:\n(?:(?:  .*)?\n)*", "\n", text) if command else text
    yield f"$ {' '.join([binary.name, *command])} --help\n" + re.sub(r" +\n", "\n", shown).rstrip() + "\n"
    listed = re.search(r"^Commands:\n((?:  .*\n)+)", text, flags=re.MULTILINE)
    for name in re.findall(r"^  (?!help )(\S+)", listed[1] if listed else "", flags=re.MULTILINE):
        yield from helps(binary, *command, name)


def main(*flags: str) -> int:
    metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"])
    target = Path(json.loads(metadata)["target_directory"])
    current = {f"{crate}.txt": api(target / "doc" / crate) for crate in CRATES}
    current["help.txt"] = "\n".join(helps(target / "debug" / "ripple-run"))
    failed = 0
    for name, text in current.items():
        if "--write" in flags:
            (HERE / name).write_text(text)
        faults = list(difflib.unified_diff((HERE / name).read_text().splitlines(), text.splitlines(), n=1, lineterm=""))
        faults += [line for line in text.splitlines() if "// INTERNAL" in line]
        if faults:
            failed += 1
            print(
                f"FAIL {name}. If no promise in CONTRIBUTING.md is broken, run `.ci/surface --write`.",
                *faults,
                sep="\n",
            )
    print(f"snapshots: {len(current) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
