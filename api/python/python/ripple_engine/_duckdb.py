"""`pond.con`: a DuckDB connection for users' own code. The engine never runs on it."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from . import _native
from ._arrow import TableLike, to_reader
from ._options import table_options
from ._rows import Rows, import_duckdb

# The prefix of the notes that mark the tables which were created in a connection.
_CREATED = "_ripple/duckdb/"


class Connection:
    """One Ripple's connection, which is in memory and is opened on first use.

    The Pond's own tables are views in it, as are the Source tables that the Ripple has read. A table that the Ripple
    creates in it is saved as a plain table, and is a real table again in later connections, so that SQL can change it.
    """

    def __init__(
        self, run: _native.Run, read: Callable[[str], _native.Stream], may_read: Callable[[str | None], bool]
    ) -> None:
        """`read` starts to read a table. `may_read` says whether the tables of some Ripple are safe to read now."""
        self._run = run
        self._read = read
        self._may_read = may_read
        self._con: Any = None
        # A second connection to the same database, for our own statements. The user's may have a result in progress.
        self._side: Any = None
        self._sources: dict[str, Rows] = {}
        # For each real table, by its name in lower case, the checksum that it had when it was copied in.
        self._copied: dict[str, object] = {}

    def get(self) -> Any:
        if self._con is None:
            self._con = import_duckdb().connect()
            self._side = self._con.cursor()
            for table in self._run.tables():
                self._add_own(table)
            for name, rows in self._sources.items():
                self.add_source(name, rows)
        return self._con

    def add_source(self, name: str, rows: Rows) -> None:
        """Makes a Source's table a view, unless one of the Pond's own has its name."""
        self._sources[name] = rows
        if self._con is not None and self._run.table_info(name) is None and name.lower() not in self._real_tables():
            self._add_view(name, rows)

    def on_write(self, name: str) -> None:
        """Brings the view of a table up to date, after the engine has written or dropped it."""
        if self._run.note(_CREATED + name.lower()):
            self._run.set_note(_CREATED + name.lower(), "")
        if self._con is None:
            return
        self._copied.pop(name.lower(), None)
        kind = "TABLE" if name.lower() in self._real_tables() else "VIEW"
        self._side.execute(f"DROP {kind} IF EXISTS {self._real_name(name)}")
        if table := self._run.table_info(name):
            self._add_own(table)

    def save(self) -> None:
        """Writes the tables that SQL has created or changed, and drops those that it has dropped."""
        if self._con is None:
            return
        tables = self._real_tables()
        for key in self._copied.keys() - tables.keys():
            self._run.drop_table(key)
            self._run.set_note(_CREATED + key, "")
        for key, name in tables.items():
            if self._copied.get(key) != self._checksum(name):
                rows = to_reader(self._side.sql(f"FROM {self._real_name(name)}"))
                self._run.write("overwrite", name, rows, table_options(replace_schema=key in self._copied))
                self._run.set_note(_CREATED + key, "yes")

    def close(self) -> None:
        if self._con is not None:
            self._side.close()
            self._con.close()

    def reader(self, rows: TableLike) -> pa.RecordBatchReader:
        """Starts to read `rows`, which may be a relation of this connection."""
        return read_beside(self._con, rows)

    def _add_own(self, table: dict[str, Any]) -> None:
        name = table["name"]
        rows = Rows(lambda: self._read(name), schema=table["schema"])
        is_created = self._run.note(_CREATED + name.lower()) and table["mode"] == "overwrite"
        if is_created and self._may_read(table["ripple"]) and not table["retired"]:
            self._side.from_arrow(rows).create(_quoted(name))
            self._copied[name.lower()] = self._checksum(name)
        else:
            self._add_view(name, rows)

    def _add_view(self, name: str, rows: Rows) -> None:
        self._side.from_arrow(rows).create_view(name, replace=True)

    def _real_tables(self) -> dict[str, str]:
        """The names of the tables that are neither temporary nor in another schema, by their names in lower case."""
        found = self._side.execute(
            "SELECT table_name FROM duckdb_tables() WHERE database_name = 'memory' AND schema_name = 'main'"
        )
        return {name.lower(): name for (name,) in found.fetchall()}

    def _checksum(self, name: str) -> object:
        rows = self._side.sql(f"FROM {self._real_name(name)}")
        return rows.columns, list(map(str, rows.types)), rows.aggregate("sum(hash(*COLUMNS(*)))").fetchall()

    @staticmethod
    def _real_name(name: str) -> str:
        return f"memory.main.{_quoted(name)}"


def read_beside(con: Any, rows: TableLike) -> pa.RecordBatchReader:
    """Starts to read `rows`, even if they are a relation of `con` and its last `execute` was not fetched to the end.

    DuckDB 2 refuses that, though it is usual after `fetchone`. A result with more rows left may still be wanted, so it
    stays an error.
    """
    try:
        return to_reader(rows)
    except Exception as error:
        if con is None or type(error).__name__ != "ResourceInUseException" or len(con.fetchmany(2)) > 1:
            raise
    con.fetchall()
    return to_reader(rows)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
