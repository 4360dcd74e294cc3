"""Finds statements and names in SQL text, and quotes names and values. The engine does all real parsing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment> --[^\n]* | /\*.*?\*/ )
      | (?P<text> [eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag) )
      | (?P<quoted> "(?:[^"]|"")*" )
      | (?P<word> \w[\w$]* )
      | (?P<symbol> \S )""",
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    """A word, a quoted name, a text literal or one other character, with its place in the SQL."""

    kind: str
    text: str
    start: int
    end: int

    @property
    def keyword(self) -> str:
        """The text in lower case. A quoted name keeps its quotes, so it equals no keyword."""
        return self.text.lower()

    @property
    def name(self) -> str | None:
        """The name that it spells, if it can be one."""
        if self.kind == "quoted":
            return self.text[1:-1].replace('""', '"')
        return self.text if self.kind == "word" else None


class DottedName(NamedTuple):
    """A name such as `a.b.c`. Its `parts` are in lower case, and `first` is the position of its first token."""

    parts: list[str]
    first: int


def tokenize(sql: str) -> list[Token]:
    """The tokens of `sql`, without its comments."""
    found = (match for match in _TOKEN.finditer(sql) if match.lastgroup != "comment")
    return [Token(str(match.lastgroup), match[0], *match.span()) for match in found]


def split_statements(sql: str) -> list[str]:
    """The statements of `sql`, each from its first token to its last."""
    statements: list[list[Token]] = [[]]
    for token in tokenize(sql):
        if token.text == ";":
            statements.append([])
        else:
            statements[-1].append(token)
    return [sql[tokens[0].start : tokens[-1].end] for tokens in statements if tokens]


def dotted_names(tokens: Sequence[Token]) -> Iterator[DottedName]:
    """Each name in `tokens` that has two or more parts."""
    at = 0
    while at < len(tokens):
        first, parts = at, []
        while at < len(tokens) and (name := tokens[at].name) is not None:
            parts.append(name.lower())
            if at + 1 == len(tokens) or tokens[at + 1].text != ".":
                break
            at += 2
        if len(parts) > 1:
            yield DottedName(parts, first)
        at += 1


def quote(*parts: str) -> str:
    """The name that has these parts, as SQL."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def literal(value: object) -> str:
    """`value` as a text literal, or NULL."""
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def constant_table(columns: Sequence[tuple[str, str]], rows: Iterable[Sequence[object]]) -> str:
    """A query that gives `rows`. Each of the `columns` is a name and a type."""
    values = ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
    names = ", ".join(f"c{at}" for at in range(len(columns)))
    typed = ", ".join(f"CAST(c{at} AS {kind}) AS {quote(name)}" for at, (name, kind) in enumerate(columns))
    if not values:
        return f"SELECT {typed} FROM (VALUES ({', '.join(['NULL'] * len(columns))})) AS t({names}) WHERE false"
    return f"SELECT {typed} FROM (VALUES {values}) AS t({names})"


def excerpt(text: str, width: int = 100) -> str:
    """`text` on one line of at most `width` characters."""
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."
