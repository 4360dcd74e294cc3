"""The builder: joins, filters, computed columns, aggregates and running values, kept up to date from changes."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, Literal, TypeVar

from .. import _native
from .._display import Displayed, Grid
from .._metric import Acc, Agg
from .._options import Names, Span, names, table_options
from .._rows import Rows
from ..errors import BuildError

__all__ = ["BuildError", "Grouped", "TrickleBuilder"]

M = TypeVar("M", Agg, Acc)


class TrickleBuilder(Displayed):
    """A table described over other tables. Start one with `Pond.trickle` or `Pond.query`, and finish it with a terminal.

    Nothing runs until a terminal is called, and most misuse raises `BuildError` only then. Each method returns a new
    builder, so a shared start can be branched.

    Expressions are in DuckDB's dialect. Sources are called `s0`, `s1` and so on from left to right, unless they have an
    `alias`. A bare column name works wherever it is unambiguous.
    """

    def __init__(self, native: _native.Builder, on_write: Callable[[str], None]) -> None:
        self._native = native
        self._on_write = on_write

    def alias(self, name: str) -> "TrickleBuilder":
        """Names the source, so that expressions can say `name.column`. A `sql` step selects from this name."""
        return self._then(self._native.alias(name))

    def join(
        self,
        other: "TrickleBuilder",
        *,
        on: Names | Mapping[str, str],
        how: Literal["inner", "left", "right", "full", "semi", "anti"] = "inner",
    ) -> "TrickleBuilder":
        """Joins `other`, a source or itself a chain of joins, on equal keys. NULL keys match nothing.

        `on` is a name that both sides have, a list of such names, or a `{left: right}` mapping.
        """
        if not isinstance(other, TrickleBuilder):
            raise BuildError(f"`join` takes a builder, such as pond.trickle(...), but got {type(other).__name__}")
        pairs = list(on.items()) if isinstance(on, Mapping) else [(name, name) for name in names(on)]
        return self._then(self._native.join(other._native, pairs, how))

    def filter(self, predicate: str) -> "TrickleBuilder":
        """Keeps the rows for which `predicate` is true. Like `mutate` and `select`, it applies after all joins."""
        return self._then(self._native.filter(predicate))

    def mutate(self, /, **columns: str) -> "TrickleBuilder":
        """Adds columns, each an expression, or replaces those of the same name. They cannot refer to each other."""
        for name, expression in columns.items():
            if not isinstance(expression, str):
                raise BuildError(f"the column `{name}` must be a SQL expression in a string, but it is {expression!r}")
        return self._then(self._native.mutate(list(columns.items())))

    def select(self, projection: str) -> "TrickleBuilder":
        """Sets the output's columns with a SQL select list."""
        return self._then(self._native.select(projection))

    def aggregate(self, /, by: Names | None = None, **metrics: Agg) -> "TrickleBuilder":
        """Gives one row for each group of `by`, with `agg` metrics. Only `merge` can follow; its pk defaults to `by`."""
        natives = [(name, metric._to_native()) for name, metric in _checked("aggregate", Agg, metrics).items()]
        if not names(by):
            raise BuildError("`aggregate` needs `by`: name the columns to group by, or use a query for one overall row")
        return self._then(self._native.aggregate(names(by), natives))

    def group_by(self, by: Names) -> "Grouped":
        """`group_by(by).aggregate(...)` is the same as `aggregate(by, ...)`."""
        return Grouped(self, names(by))

    def along(self, col: str) -> "TrickleBuilder":
        """Declares the column that orders each group, for `accumulate` and `agg.reduce`."""
        return self._then(self._native.along(col))

    def accumulate(self, /, by: Names | None = None, **metrics: Acc) -> "TrickleBuilder":
        """Adds `acc` metrics to every row, running in `along` order within each group of `by`."""
        natives = [(name, metric._to_native()) for name, metric in _checked("accumulate", Acc, metrics).items()]
        return self._then(self._native.accumulate(names(by), natives))

    def sql(self, query: Any) -> "TrickleBuilder":
        """Runs any query over the result so far, which it selects from by the builder's `alias`.

        `query` is SQL, or an Ibis expression over `ibis.table(builder.to_ibis_schema(), name=alias)`.
        """
        return self._then(self._native.sql(sql_text(query)))

    def schema(self) -> dict[str, str]:
        """The output's columns and their DuckDB types, without computing anything."""
        return dict(self._native.schema())

    def to_ibis_schema(self) -> dict[str, str]:
        """The output's columns and their Ibis types. It raises `BuildError` for a type that Ibis lacks."""
        return dict(self._native.to_ibis_schema())

    def rows(self) -> Rows:
        """Computes all rows of the result now, without using or writing any stored state."""
        return Rows(self._native.rows)

    def count(self) -> int:
        """How many rows the result has now. For a bare source or a table just written, nothing is scanned."""
        return self._native.count()

    def was_changed(self) -> bool:
        """Whether the terminal that returned this builder changed its table."""
        return self._native.was_changed()

    def merge(
        self,
        name: str,
        *,
        pk: Names | None = None,
        ivm: bool = True,
        key_filter: bool = True,
        retain_t: Span | None = None,
        retain_n: int | None = None,
        cluster_by: Names | None = None,
        interleave: bool = True,
        cluster_bits: int | None = None,
        replace_schema: bool = False,
    ) -> "TrickleBuilder":
        """Brings the merge Trickle `name` up to date, and returns a builder that starts from it.

        Args:
            name: The table to write.
            pk: Its primary key. It is needed, except after `aggregate` or for a whole query.
            ivm: With False, the whole result is recomputed on every run, and no operator state is kept.
            key_filter: With False, each join scans the other side's index instead of looking up the changed keys.
            retain_t: How long to keep the change log. Current rows are never removed.
            retain_n: How many runs' changes to keep.
            cluster_by: The columns to order the compacted files by, instead of the pk.
            interleave: Whether several such columns make a Z-order, or a plain sort.
            cluster_bits: The bits of the Z-order key. By default they follow the table's size.
            replace_schema: Lets the table take on these columns, mode and pk where that would be refused.

        Raises:
            BuildError: The builder is misused.
            QueryError: An expression fails on some row.
            DeltaError: The result repeats a pk.
        """
        options = table_options(pk, retain_t, retain_n, cluster_by, interleave, cluster_bits, replace_schema)
        return self._written(name, self._native.merge(name, options, ivm, key_filter))

    def append(
        self,
        name: str,
        *,
        pk: Names | None = None,
        fail_on_conflict: bool = True,
        log_drops: bool = True,
        ivm: bool = True,
        key_filter: bool = True,
        retain_t: Span | None = None,
        retain_n: int | None = None,
        replace_schema: bool = False,
    ) -> "TrickleBuilder":
        """Adds the result's new rows to the append Trickle `name`, and returns a builder that starts from it.

        A row that leaves the result, or a new one whose pk is stored with other values, is a conflict, and raises
        `DeltaError`. With `fail_on_conflict=False` it is dropped instead, and kept in `{name}__droplog` if `log_drops`
        is on. The other options are those of `merge`.
        """
        options = table_options(pk, retain_t, retain_n, replace_schema=replace_schema)
        return self._written(name, self._native.append(name, options, ivm, key_filter, fail_on_conflict, log_drops))

    def overwrite(
        self,
        name: str,
        *,
        cluster_by: Names | None = None,
        interleave: bool = True,
        cluster_bits: int | None = None,
        replace_schema: bool = False,
    ) -> "TrickleBuilder":
        """Recomputes the result into the plain table `name` if a source has changed. Its options are those of `merge`."""
        options = table_options(None, None, None, cluster_by, interleave, cluster_bits, replace_schema)
        return self._written(name, self._native.overwrite(name, options))

    def view(self, name: str) -> "TrickleBuilder":
        """Makes `name` a view of this builder, which must be one `Pond.query`, and returns a builder that starts from it.

        A view stores no rows. Each reader runs its query as a part of its own, and is maintained from the tables under it.
        """
        return self._written(name, self._native.view(name))

    def _then(self, native: _native.Builder) -> "TrickleBuilder":
        return TrickleBuilder(native, self._on_write)

    def _written(self, table: str, native: _native.Builder) -> "TrickleBuilder":
        self._on_write(table)
        return self._then(native)

    def _grid(self) -> Grid:
        try:
            return Grid(["column", "type"], list(self.schema().items()), "TrickleBuilder")
        except BuildError as error:
            return Grid([], [], "TrickleBuilder", [str(error)])


class Grouped:
    """A builder that has its group columns, but no metrics yet."""

    def __init__(self, builder: TrickleBuilder, by: list[str]) -> None:
        self._builder = builder
        self._by = by

    def aggregate(self, /, **metrics: Agg) -> TrickleBuilder:
        """Gives one row for each group, as `TrickleBuilder.aggregate` does."""
        return self._builder.aggregate(self._by, **metrics)


def sql_text(query: Any) -> str:
    """`query` as SQL. It is text already, or an Ibis expression."""
    if isinstance(query, str):
        return query
    if not any(kind.__module__.startswith("ibis.") for kind in type(query).__mro__):
        raise BuildError(f"a query is SQL in a string, or an Ibis expression, but this is a {type(query).__name__}")
    return str(import_module("ibis").to_sql(query, dialect="duckdb"))


def _checked(step: str, kind: type[M], metrics: dict[str, M]) -> dict[str, M]:
    """Refuses `metrics` unless there are some, and all are of this `kind`."""
    module = kind.__name__.lower()
    if not metrics:
        raise BuildError(f'`{step}` needs a metric, such as total={module}.sum("quantity")')
    for name, metric in metrics.items():
        if not isinstance(metric, kind):
            raise BuildError(f'the metric `{name}` is {metric!r}; `{step}` takes one such as {module}.sum("quantity")')
    return metrics
