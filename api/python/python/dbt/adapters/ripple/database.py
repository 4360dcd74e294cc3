"""A Catchment as dbt sees it: one database, whose schemas are the Ponds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

import duckdb
import pyarrow as pa
from dbt_common.exceptions import DbtDatabaseError

from ripple_engine import Catchment, RippleError, Rows, TableInfo
from ripple_engine.errors import BuildError, QueryError

from .sql_text import constant_table, dotted_names, tokenize

# The suffixes under which SQL reads a table's log.
_LOG_SUFFIXES = ("__changelog", "__droplog", "__history")
_UUID = pa.binary(16)


@contextmanager
def as_dbt_errors() -> Iterator[None]:
    """Raises the engine's errors as dbt's, which dbt shows with the name of their model."""
    try:
        yield
    except RippleError as error:
        raise DbtDatabaseError(str(error)) from error


def column_types(schema: pa.Schema) -> list[tuple[str, str]]:
    """The name of each column of a result, and DuckDB's name for its type."""
    with duckdb.connect() as connection:
        types = connection.from_arrow(schema.empty_table()).types
    return [
        (field.name, "UUID" if field.type == _UUID else str(kind)) for field, kind in zip(schema, types, strict=True)
    ]


def python_rows(result: pa.Table) -> list[tuple[Any, ...]]:
    """The rows of a result, with each UUID as its text."""
    columns = (
        [value and str(UUID(bytes=value)) for value in column.to_pylist()]
        if column.type == _UUID
        else column.to_pylist()
        for column in result.columns
    )
    return list(zip(*columns, strict=True))


class Database:
    """Looks up tables, and runs queries that are written for a database with three-part names."""

    def __init__(self, catchment: Catchment, name: str, default_pond: str) -> None:
        self.catchment = catchment
        self.name = name
        self.default_pond = default_pond

    def table(self, pond: str | None, name: str | None) -> TableInfo | None:
        """The table or view, if there is one."""
        try:
            return self.catchment.table_info(f"{pond}.{name}") if pond and name else None
        except (BuildError, QueryError):
            # No table can have such a name.
            return None

    def tables(self, pond: str) -> list[TableInfo]:
        """The tables and views of `pond`, which need not exist."""
        return self.catchment.tables(pond) if pond.lower() in self._ponds() else []

    def query(self, sql: str) -> Rows:
        """Starts a query."""
        return self.catchment.query(self.resolve(sql), pond=self.default_pond)

    def resolve(self, sql: str) -> str:
        """`sql` with `pond.table` for each three-part name, and with today's rows for each view of `information_schema`."""
        tokens = tokenize(sql)
        edits = []
        for parts, first in dotted_names(tokens):
            start = tokens[first].start
            if parts[-2] == "information_schema" and (view := self._information_schema().get(parts[-1])):
                edits.append((start, tokens[first + 2 * len(parts) - 2].end, f"({view()})"))
            elif len(parts) >= 3:
                signs = [first > 0 and tokens[first - 1].keyword in ("from", "join"), parts[0] == self.name.lower()]
                # One sign is not enough, since `alias.column.field` has three parts too.
                if all(signs) or (any(signs) and self.table(parts[1], parts[2])):
                    edits.append((start, tokens[first + 2].start, ""))
        for start, end, text in reversed(edits):
            sql = sql[:start] + text + sql[end:]
        return sql

    def reads(self, sql: str) -> list[str]:
        """Each `pond.table` that `sql` names and that exists, in lower case. `sql` must have been resolved."""
        ponds = self._ponds()
        named = {(parts[0], parts[1]) for parts, _ in dotted_names(tokenize(sql)) if parts[0] in ponds}
        named |= {(pond, table.removesuffix(suffix)) for pond, table in named for suffix in _LOG_SUFFIXES}
        return sorted(f"{pond}.{table}" for pond, table in named if self.table(pond, table))

    def _ponds(self) -> set[str]:
        return {pond.lower() for pond in self.catchment.ponds()}

    def _information_schema(self) -> dict[str, Callable[[], str]]:
        """The views that packages use to search for tables, each as a function that gives its query."""

        def text(*names: str) -> list[tuple[str, str]]:
            return [(name, "VARCHAR") for name in names]

        of_table = text("table_catalog", "table_schema", "table_name")
        return {
            "schemata": lambda: constant_table(
                text("catalog_name", "schema_name"), [(self.name, pond) for pond in self.catchment.ponds()]
            ),
            "tables": lambda: constant_table(
                [*of_table, *text("table_type")],
                [(self.name, table.pond, table.name, table_type(table)) for table in self.catchment.tables()],
            ),
            "columns": lambda: constant_table(
                [*of_table, *text("column_name", "data_type", "is_nullable"), ("ordinal_position", "INTEGER")],
                [
                    (self.name, table.pond, table.name, name, kind, "YES", position)
                    for table in self.catchment.tables()
                    for position, (name, kind) in enumerate(table.columns.items(), 1)
                ],
            ),
        }


def table_type(table: TableInfo) -> str:
    """What `information_schema` calls this kind of table."""
    return "VIEW" if table.view else "BASE TABLE"
