"""One run of a Pond."""

import json
import os
from collections.abc import Collection, Mapping
from datetime import datetime
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import pyarrow as pa

from . import _native
from ._arrow import TableLike
from ._check import Check
from ._duckdb import Connection
from ._options import AsOf, Names, Span, TableOptions, moment, point, table_options
from ._reports import Report, TableInfo, Tables
from ._rows import Rows
from .errors import BuildError, DeltaError
from .trickle.builder import TrickleBuilder, sql_text
from .trickle.io import Delta

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class WriteOptions(TypedDict, total=False):
    """The options of a direct write, which mean the same as in `TrickleBuilder.merge`.

    The table remembers them, so later writes need not repeat them. `"all"` removes a limit on retention.
    """

    retain_t: Span | None
    retain_n: int | Literal["all"] | None
    cluster_by: Names | None
    interleave: bool | None
    cluster_bits: int | None
    replace_schema: bool


class Pond:
    """One run of a Pond. A Ripple receives one, and `Catchment.begin` makes one.

    All of its writes land together, or none does. It reads one pinned version of each Source, and its own writes. Name
    its own tables as `table`, and those of other Ponds as `pond.table`.

    A write takes anything that has the Arrow C stream, a dict of columns or a list of dicts, and returns whether it
    changed the table. Columns match by name. A new column is accepted, and a type grows where no value changes. Rows
    that do not fit raise `DeltaError`, and leave the run as it was.
    """

    def __init__(self, run: _native.Run, ripple: str | None = None, unordered: Collection[str] = ()) -> None:
        """`unordered` names the Ripples that may run before, during or after this `ripple`."""
        self._run = run
        self._ripple = ripple
        self._unordered = unordered
        self._connection = Connection(run, self._start_read, lambda writer: writer not in unordered)
        self._report: Report | None = None

    @property
    def name(self) -> str:
        """The Pond's name."""
        return self._run.name()

    @property
    def f(self) -> datetime:
        """When the run began, which is the `_duckstring_f` of its changes."""
        stamp = self._run.stamp()
        if stamp is None:
            raise BuildError("this run has ended; its report has its `stamp`")
        return moment(stamp)

    @property
    def con(self) -> Any:
        """A DuckDB connection for your own code. It needs the extra `duckdb`.

        The Pond's own tables are views in it, and `read_table` adds a Source's table as a view under its bare name. A
        table that you create in it is saved as a plain table of the Pond when the Ripple ends, unless it is `TEMP`.
        """
        return self._connection.get()

    def trickle(self, ref: str, *, p: float | None = None) -> TrickleBuilder:
        """Starts a builder on any table.

        With `p`, the output is recomputed in full when a run's changes touch more than that share of this table's rows.
        By default the cost decides.
        """
        self._check_order(ref)
        return self._builder(self._run.trickle(ref), p)

    def query(self, sql: Any, *, p: float | None = None) -> TrickleBuilder:
        """Starts a builder on a whole query, which names its tables directly. Its output needs no pk."""
        return self._builder(self._run.query(sql_text(sql)), p)

    def write_table(self, name: str, relation: TableLike, **options: "Unpack[WriteOptions]") -> bool:
        """Replaces the plain table `name`. The same rows again do not republish it."""
        return self._write("overwrite", name, relation, table_options(**options))

    def merge_table(
        self, name: str, relation: TableLike, *, pk: Names | None = None, **options: "Unpack[WriteOptions]"
    ) -> bool:
        """Takes the rows as the whole new state of the merge Trickle `name`, and logs their difference from the old."""
        return self._write("merge", name, relation, table_options(pk, **options))

    def append_table(
        self,
        name: str,
        relation: TableLike,
        *,
        pk: Names | None = None,
        fail_on_conflict: bool = True,
        **options: "Unpack[WriteOptions]",
    ) -> bool:
        """Adds rows to the append Trickle `name`.

        With a pk, a row that is identical to a stored one is skipped, and a different one with that pk raises
        `DeltaError`. With `fail_on_conflict=False` such a row is dropped instead, and the rows are held in memory.
        """
        checked = table_options(pk, **options)
        if fail_on_conflict:
            return self._write("append", name, relation, checked)
        rows = self._connection.reader(relation).read_all()
        try:
            return self._write("append", name, rows, checked)
        except DeltaError:
            # If a conflict was not the cause, the same error is raised again.
            rows = self._without_conflicts(name, rows, checked.pk)
        return self._write("append", name, rows, checked)

    def upsert(
        self, name: str, relation: TableLike, *, pk: Names | None = None, **options: "Unpack[WriteOptions]"
    ) -> bool:
        """Inserts rows into the merge Trickle `name`, each replacing any row with the same pk."""
        return self._write("upsert", name, relation, table_options(pk, **options))

    def delete(self, name: str, keys: TableLike, *, pk: Names | None = None, **options: "Unpack[WriteOptions]") -> bool:
        """Removes from the merge Trickle `name` the rows whose pk is in `keys`."""
        return self._write("delete", name, keys, table_options(pk, **options))

    def apply_zset(
        self, name: str, zset: TableLike, *, pk: Names | None = None, **options: "Unpack[WriteOptions]"
    ) -> bool:
        """Applies rows that are weighted by `_duckstring_d`. Removing a row that is not there raises `DeltaError`."""
        return self._write("zset", name, zset, table_options(pk, **options))

    def read_postgres(
        self,
        tables: Mapping[str, str],
        *,
        connection: Mapping[str, str | int] | None = None,
        types: Mapping[str, Mapping[str, str]] | None = None,
        retain_t: Span | None = None,
        retain_n: int | Literal["all"] | None = None,
    ) -> None:
        """Brings merge Trickles up to date with their tables in PostgreSQL, as in `{"orders": "public.orders"}`.

        The first run copies each, and later runs take what has committed since. They share the Pond's one replication
        slot, so give all of them in one call, in every run. The slot moves only once the run has committed.

        `connection` has libpq's keywords, such as `host` and `dbname`, in place of its variables. `types` chooses the
        types of some columns, as in `{"orders": {"amount": "DOUBLE"}}`.
        """
        types = types or {}
        if unknown := types.keys() - tables.keys():
            raise BuildError(f"`types` names `{min(unknown)}`, which is not among the tables")
        followed = [
            (name, source, [(column, _native.parse_type(chosen)) for column, chosen in types.get(name, {}).items()])
            for name, source in tables.items()
        ]
        self._run.read_postgres(followed, _keywords(connection), table_options(retain_t=retain_t, retain_n=retain_n))
        for name in tables:
            self._connection.on_write(name)

    def release_postgres(self, *, connection: Mapping[str, str | int] | None = None) -> str | None:
        """Releases the Pond's slot if `drop_table` has removed all tables that follow it, and returns its name."""
        return self._run.release_postgres(_keywords(connection))

    def load_delta(
        self, name: str, location: str | os.PathLike[str], *, pk: Names | None = None, **options: "Unpack[WriteOptions]"
    ) -> bool:
        """Brings the merge Trickle `name` up to date with the Delta table in a folder, or at an `s3://` URL.

        Only the versions since the last committed call are read. Where that is impossible, as after a `VACUUM`, all
        rows are compared, and the run's report says why.
        """
        changed = self._run.load_delta(name, os.path.expanduser(location), table_options(pk, **options))
        self._connection.on_write(name)
        return changed

    def drop_table(self, name: str) -> bool:
        """Removes a view, or a table with its history and state, and returns whether there was one."""
        existed = self._run.drop_table(name)
        self._connection.on_write(name)
        return existed

    def read_table(self, ref: str, *, as_of: AsOf | None = None) -> Rows:
        """The current rows of a table, or those that it had at the version or time `as_of`.

        A Source's table also becomes a view in `con`, under its bare name.
        """
        rows = Rows(lambda: self._start_read(ref, as_of), connect=self._connection.get)
        if not self._is_own(ref):
            self._connection.add_source(ref.partition(".")[2], rows)
        return rows

    def read_delta(self, ref: str, *, reader: str | None = None) -> Delta:
        """The net change to a table since this Ripple, or the `reader` of that name, last read it in a committed run."""
        self._check_order(ref)
        return Delta(self._run.read_delta(ref, reader), self._connection.get)

    def count_table(self, ref: str) -> int:
        """The number of rows in a table."""
        return self.trickle(ref).count()

    def table_info(self, ref: str) -> TableInfo | None:
        """The table as this run sees it, if there is one."""
        found = self._run.table_info(ref)
        return TableInfo._of(found) if found else None

    def tables(self) -> Tables:
        """The Pond's own tables, with this run's writes so far."""
        return Tables._of(self._run.tables())

    def check(self, *checks: Check) -> None:
        """Declares checks. They guard this run's commit, and each later one that changes a table that they read.

        Each replaces a stored check of the same name.
        """
        for check in checks:
            self._run.check(check._native)

    def drop_check(self, name: str) -> bool:
        """Removes the stored check `name`, and returns whether there was one."""
        return self._run.drop_check(name)

    def describe(self, table: str, description: str | None = None, columns: Mapping[str, str] | None = None) -> None:
        """Says what one of the Pond's tables holds, and what its `columns` mean. This replaces what was said before."""
        self._run.describe(table, description, list((columns or {}).items()))

    def sources_changed(self) -> bool:
        """Whether any table that this Ripple has ever read has changed since. It is True the first time."""
        return self._run.sources_changed()

    def skip(self) -> None:
        """Marks the run as skipped in its report. This never undoes a write."""
        self._run.skip()

    def note(self, key: str) -> str | None:
        """The value that `set_note` last gave `key`, in this run or a committed one."""
        return self._run.note(key)

    def set_note(self, key: str, value: str) -> None:
        """Stores a small value with this run's commit, such as the offset of a feed."""
        self._run.set_note(key, value)

    def commit(self) -> Report:
        """Publishes all that the run wrote. A `with` block does this at its end.

        Raises:
            CheckError: A check found rows.
            ConflictError: Another run of this Pond committed first.
        """
        if self._ripple is not None:
            raise BuildError("a Ripple cannot commit; its run commits when all of the Ripples have ended")
        try:
            self._connection.save()
            self._report = Report(json.loads(self._run.commit()))
        finally:
            self.abort()
        return self._report

    def abort(self) -> None:
        """Ends the run, and discards all that it wrote. A `with` block does this on an exception."""
        self._run.abort()
        self._connection.close()

    @property
    def report(self) -> Report:
        """What the run did, once it has committed."""
        if self._report is None:
            raise BuildError("this run has not committed, so it has no report")
        return self._report

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, exception: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if exception is not None:
            self.abort()
        elif self._run.stamp() is not None:
            self.commit()

    def __repr__(self) -> str:
        return f"<Pond {self.name}>"

    def _builder(self, native: _native.Builder, p: float | None) -> TrickleBuilder:
        return TrickleBuilder(native if p is None else native.p(p), self._connection.on_write)

    def _write(self, kind: str, name: str, rows: TableLike, options: TableOptions) -> bool:
        # Through the C stream, the errors of our own rows would lose their class.
        with rows.to_reader() if isinstance(rows, Rows) else self._connection.reader(rows) as reader:
            changed = self._run.write(kind, name, reader, options)
        self._connection.on_write(name)
        return changed

    def _without_conflicts(self, name: str, rows: pa.Table, pk: list[str] | None) -> pa.Table:
        """The first row of each pk in `rows` that the table `name` does not have yet."""
        stored = self.table_info(name)
        pk = [column.lower() for column in pk or (stored.pk if stored else [])]

        def keys(table: pa.Table | pa.RecordBatch) -> list[tuple[Any, ...]]:
            columns: dict[str, Any] = dict(zip(map(str.lower, table.column_names), table.columns, strict=True))
            return list(zip(*(columns[column].to_pylist() for column in pk if column in columns), strict=True))

        first = {key: position for position, key in reversed(list(enumerate(keys(rows))))}
        if not first:
            return rows
        for batch in self.read_table(name).batches() if stored else ():
            for key in keys(batch):
                first.pop(key, None)
        return rows.take(pa.array(sorted(first.values()), pa.int64()))

    def _start_read(self, ref: str, as_of: AsOf | None = None) -> _native.Stream:
        self._check_order(ref)
        return self._run.read_table(ref, None if as_of is None else point(as_of))

    def _is_own(self, ref: str) -> bool:
        return "." not in ref or ref.partition(".")[0].lower() == self.name.lower()

    def _check_order(self, ref: str) -> None:
        """Refuses to read a table whose Ripple may not have run yet, since that could give the last run's rows."""
        table = self._run.table_info(ref) if self._unordered and self._is_own(ref) else None
        if table and table["ripple"] in self._unordered:
            writer = table["ripple"]
            advice = f'add "{writer}" to the `parents` of `{self._ripple}`'
            raise BuildError(f"`{ref}` is written by the Ripple `{writer}`, which may not have run yet; {advice}")


def _keywords(connection: Mapping[str, str | int] | None) -> dict[str, str]:
    return {keyword: str(value) for keyword, value in (connection or {}).items()}
