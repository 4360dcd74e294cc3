"""The result of a query or a read."""

from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import chain
from threading import Lock
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from . import _native
from ._display import Displayed, Grid, counted

SHOWN_ROWS = 20


class Rows(Displayed):
    """Rows that are streamed as Arrow batches, with no copy.

    They have the Arrow C stream, so `pyarrow.table(rows)`, `polars.DataFrame(rows)`, DuckDB and Ripple's own writes all
    take them. The first reading sees the tables as they were when the query was made. Each further reading runs the
    query again, so call `to_arrow` to keep a result.

    With the extra `duckdb`, they also have the methods of a DuckDB relation, such as `filter`, `df` and `fetchall`.
    """

    def __init__(
        self,
        start: Callable[[], _native.Stream],
        *,
        schema: pa.Schema | None = None,
        connect: Callable[[], Any] | None = None,
    ) -> None:
        """Starts the work at once, so that a mistake is raised here, unless the `schema` is already known."""
        self._start = start
        self._connect = connect
        self._lock = Lock()
        self._started: _native.Stream | None = None
        # The batches of `_started` that were read only to show them.
        self._peeked: list[pa.RecordBatch] = []
        if schema is None:
            self._started = start()
            schema = self._started.schema()
        self._schema = schema

    @property
    def schema(self) -> pa.Schema:
        """The columns, with their Arrow types."""
        return self._schema

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._schema.names

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Reads the rows, a batch at a time."""
        return self._read()[1]

    def to_reader(self) -> pa.RecordBatchReader:
        """Reads the rows as a pyarrow stream."""
        return pa.RecordBatchReader.from_batches(*self._read())

    def to_arrow(self) -> pa.Table:
        """Reads all rows into a pyarrow table."""
        schema, batches = self._read()
        return pa.Table.from_batches(list(batches), schema)

    def to_pylist(self) -> list[dict[str, Any]]:
        """Reads all rows into a list of dicts."""
        return self.to_arrow().to_pylist()

    def to_pandas(self) -> Any:
        """Reads all rows into a pandas DataFrame."""
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        """Reads all rows into a Polars DataFrame."""
        return import_module("polars").from_arrow(self.to_arrow(), rechunk=False)

    def to_duckdb(self) -> Any:
        """A DuckDB relation over the rows. Those of a Pond or Puddle belong to its `con`."""
        return (self._connect() if self._connect else import_duckdb()).from_arrow(self)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        reader: Any = self.to_reader()
        return reader.__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            try:
                is_relations = not name.startswith("_") and hasattr(import_duckdb().DuckDBPyRelation, name)
            except ImportError as missing:
                raise AttributeError(f"Rows have no `{name}`. If you mean DuckDB's: {missing}") from None
            if not is_relations:
                raise AttributeError(f"Rows have no `{name}`")
            return getattr(self.to_duckdb(), name)

    def _read(self) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        with self._lock:
            stream, peeked = self._started, self._peeked
            self._started, self._peeked = None, []
        stream = stream or self._start()
        return stream.schema(), chain(peeked, _batches_of(stream))

    def _grid(self) -> Grid:
        with self._lock:
            stream = self._started = self._started or self._start()
            while sum(map(len, self._peeked)) <= SHOWN_ROWS:
                try:
                    batch = stream.next_batch()
                except BaseException:
                    # A stream ends at its error, so reading on from it would give only a part of the rows.
                    self._started, self._peeked = None, []
                    del stream
                    raise
                if batch is None:
                    break
                self._peeked.append(batch)
            first = pa.Table.from_batches(self._peeked, stream.schema())
        note = counted(len(first), "row") if len(first) <= SHOWN_ROWS else f"the first {SHOWN_ROWS} rows"
        columns = [column.to_pylist() for column in first.slice(0, SHOWN_ROWS).columns]
        return Grid(first.column_names, list(zip(*columns, strict=True)), notes=[f"({note})"])


def _batches_of(stream: _native.Stream) -> Iterator[pa.RecordBatch]:
    try:
        yield from iter(stream.next_batch, None)
    finally:
        # A query runs until its stream is dropped. After Ctrl-C, a notebook keeps the traceback, and so this frame.
        del stream


def import_duckdb() -> Any:
    """The module `duckdb`, which only users' own code needs."""
    try:
        return import_module("duckdb")
    except ModuleNotFoundError as missing:
        advice = "install it with `pip install duckdb`, or install Ripple with its extra `duckdb`"
        raise ImportError(f"this needs DuckDB; {advice}") from missing
