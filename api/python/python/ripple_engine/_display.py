"""Shows tables as text and, in a notebook, as HTML."""

from collections.abc import Sequence
from decimal import Decimal
from html import escape
from typing import NamedTuple

LONGEST_VALUE = 60


class Grid(NamedTuple):
    """What to show."""

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    title: str = ""
    notes: Sequence[str] = ()


class Displayed:
    """An object that shows itself as a table."""

    def _grid(self) -> Grid:
        raise NotImplementedError

    def __repr__(self) -> str:
        grid = self._grid()
        lines = [[_text(value) for value in row] for row in [grid.headings, *grid.rows]]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligns = [str.rjust if is_number else str.ljust for is_number in _number_columns(grid)]
        table = ["  ".join(a(text, w) for a, text, w in zip(aligns, line, widths, strict=True)) for line in lines]
        return "\n".join(filter(None, [grid.title, *map(str.rstrip, table), *grid.notes]))

    def _repr_html_(self) -> str:
        grid = self._grid()
        sides = ["right" if is_number else "left" for is_number in _number_columns(grid)]

        def line(tag: str, row: Sequence[object]) -> str:
            pairs = zip(sides, row, strict=True)
            cells = (f'<{tag} style="text-align: {side}">{escape(_text(value))}</{tag}>' for side, value in pairs)
            return f"<tr>{''.join(cells)}</tr>"

        title = f"<caption>{escape(grid.title)}</caption>" if grid.title else ""
        body = "".join(line("td", row) for row in grid.rows)
        notes = "".join(f'<p style="white-space: pre-wrap">{escape(note)}</p>' for note in grid.notes)
        return f"<table>{title}<thead>{line('th', grid.headings)}</thead><tbody>{body}</tbody></table>{notes}"


def counted(count: int, noun: str) -> str:
    """Such as `1 row` or `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _number_columns(grid: Grid) -> list[bool]:
    columns = range(len(grid.headings))
    return [any(type(row[column]) in (int, float, Decimal) for row in grid.rows) for column in columns]


def _text(value: object) -> str:
    """`value` on one short line. Control characters are escaped, so that a terminal does not act on them."""
    text = "NULL" if value is None else str(value)
    text = text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 1] + "…"
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
