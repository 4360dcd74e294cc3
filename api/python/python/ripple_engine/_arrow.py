"""Converts users' tables and values to Arrow."""

import sys
from collections.abc import Mapping, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from . import _native


class ArrowStream(Protocol):
    """Anything that has the Arrow C stream, such as a table of pyarrow, pandas, Polars or DuckDB."""

    def __arrow_c_stream__(self, requested_schema: Any = None, /) -> object: ...


TableLike: TypeAlias = ArrowStream | Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""Rows to write: anything that has the Arrow C stream, a dict of columns, or a list of dicts."""
TypeLike: TypeAlias = "str | pa.DataType"
"""A DuckDB type name such as `"DECIMAL(10,2)"`, or a pyarrow type."""


def to_reader(rows: TableLike) -> pa.RecordBatchReader:
    """Starts to read `rows`."""
    if isinstance(rows, pa.RecordBatchReader):
        return rows
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(rows, pandas.DataFrame):
        # An index with no name holds only row numbers, which pandas' own stream would add as a column.
        table = pa.Table.from_pandas(rows, preserve_index=any(name is not None for name in rows.index.names))
        return table.replace_schema_metadata().to_reader()
    if hasattr(rows, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(rows)
    if isinstance(rows, Mapping):
        return pa.table(dict(rows)).to_reader()
    if isinstance(rows, list | tuple) and rows and all(isinstance(row, Mapping) for row in rows):
        # pyarrow would take the columns from the first row alone.
        columns = dict.fromkeys(name for row in rows for name in row)
        return pa.table({name: [row.get(name) for row in rows] for name in columns}).to_reader()
    raise TypeError(
        f"cannot take rows from this {type(rows).__name__}; give a table of pyarrow, pandas, Polars or DuckDB, "
        "a dict of columns, or a list of one or more dicts"
    )


def to_type(given: TypeLike) -> pa.DataType:
    """The pyarrow type that `given` names."""
    return _native.parse_type(given) if isinstance(given, str) else given


def to_array(values: Any, wanted: pa.DataType) -> "pa.Array[Any]":
    """The results of a fold or function as an array of type `wanted`. A value that does not fit is an error."""
    if isinstance(values, list | tuple):
        return pa.array([None if value is None else _converted(value, wanted) for value in values], wanted)
    array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    return (array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array).cast(wanted)


def _converted(value: Any, wanted: pa.DataType) -> Any:
    """`value` as the kind of number that `wanted` holds. pyarrow refuses some numbers, and truncates others."""
    if pa.types.is_floating(wanted) and not isinstance(value, str):
        return float(value)
    if pa.types.is_integer(wanted):
        if value != int(value):
            raise ValueError(f"{value!r} is not a whole number, so it does not fit the type {wanted}")
        return int(value)
    if isinstance(wanted, pa.Decimal128Type):
        return Decimal(str(value)).quantize(Decimal(1).scaleb(-wanted.scale), ROUND_HALF_UP, Context(prec=38))
    return value
