"""The dbt adapter, which dbt loads for a profile with `type: ripple`. `docs/dbt.md` is its manual."""

from pathlib import Path

from dbt.adapters.base.plugin import AdapterPlugin

from .connections import RippleCredentials
from .impl import RippleAdapter

Plugin = AdapterPlugin(
    adapter=RippleAdapter,  # type: ignore[arg-type]
    credentials=RippleCredentials,
    include_path=str(Path(__file__).parents[2] / "include" / "ripple"),
    # Where a package has no `ripple__` macro, dbt then dispatches to its `duckdb__` one.
    dependencies=["duckdb"],
)
