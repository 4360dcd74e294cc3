"""Gives the rows of a seed the types that they would have in DuckDB."""

from collections.abc import Mapping
from typing import Any

import agate
import pyarrow as pa

from ripple_engine import Pond, Rows

from .sql_text import quote

# It exists only inside the seed's run.
_SCRATCH = "dbt_seed__text"


def number_type(table: agate.Table, position: int) -> str:
    """The type of a column of numbers. Whole ones are INTEGER if they fit."""
    if table.aggregate(agate.MaxPrecision(position)):
        return "double"
    largest = max((abs(value) for value in table.columns[position].values_without_nulls()), default=0)
    return "integer" if largest < 2**31 else "bigint" if largest < 2**63 else "hugeint"


def typed_rows(pond: Pond, table: agate.Table, types: Mapping[str, Any]) -> Rows:
    """The rows of `table`. Each value is cast from its text by the engine, so `types` may be any that SQL knows."""
    columns = [[None if value is None else str(value) for value in column.values()] for column in table.columns]
    pond.write_table(
        _SCRATCH, pa.table([pa.array(column, pa.string()) for column in columns], list(table.column_names))
    )
    casts = ", ".join(f"CAST({quote(name)} AS {types[name]}) AS {quote(name)}" for name in table.column_names)
    rows = pond.query(f"SELECT {casts} FROM {_SCRATCH}").rows()
    pond.drop_table(_SCRATCH)
    return rows
