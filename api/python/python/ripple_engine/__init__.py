"""Ripple keeps Parquet tables up to date by processing only what changed. The result equals a full recompute.

A `Catchment` is a folder of Ponds. A `Pond` is one run of one of them, whose writes land together or not at all.
Inside a run, a `TrickleBuilder` describes a table over other tables, and its terminal brings that table up to date.

    from ripple_engine import Catchment, agg

    catchment = Catchment("catchment")
    catchment.load("shop.sale", {"id": [1, 2, 3], "item": ["a", "b", "a"], "cents": [5, 7, 9]}, pk="id")
    with catchment.begin("report") as pond:
        pond.trickle("shop.sale").aggregate(by="item", total=agg.sum("cents")).merge("revenue")
    print(catchment.query("FROM report.revenue"))
"""

# `ripple-run` imports this package on every start, so each name is imported on first use. Even `typing` is too slow.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from . import acc, agg
    from ._catchment import Catchment
    from ._check import Check
    from ._function import Function, function
    from ._metric import Acc, Agg
    from ._pond import Pond
    from ._puddle import Puddle, puddle
    from ._reports import CheckReport, Compacted, Erased, FailedRun, Published, Report, TableInfo, TableReport
    from ._ripple import ripple
    from ._rows import Rows
    from .errors import (
        BuildError,
        CheckError,
        ConflictError,
        DeltaError,
        InputError,
        LimitError,
        QueryError,
        RippleError,
        RippleWarning,
        StorageError,
    )
    from .trickle.builder import TrickleBuilder
    from .trickle.io import Delta

    __version__: str

__all__ = [
    "Acc",
    "Agg",
    "BuildError",
    "Catchment",
    "Check",
    "CheckError",
    "CheckReport",
    "Compacted",
    "ConflictError",
    "Delta",
    "DeltaError",
    "Erased",
    "FailedRun",
    "Function",
    "InputError",
    "LimitError",
    "Pond",
    "Published",
    "Puddle",
    "QueryError",
    "Report",
    "RippleError",
    "RippleWarning",
    "Rows",
    "StorageError",
    "TableInfo",
    "TableReport",
    "TrickleBuilder",
    "acc",
    "agg",
    "function",
    "puddle",
    "ripple",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in [*__all__, "__version__"]:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        if name in ("acc", "agg"):
            return import_module(f".{name}", __name__)
        if name == "__version__":
            return import_module("._native", __name__).VERSION
        homes = (
            "errors _reports _check _metric _rows trickle.builder trickle.io _function _ripple _puddle _pond _catchment"
        )
        modules = (import_module(f".{home}", __name__) for home in homes.split())
        globals()[name] = next(getattr(module, name) for module in modules if hasattr(module, name))
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
