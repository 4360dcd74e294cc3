"""Runs the Python functions of `agg.reduce` and `acc.scan`, and stores the state of a `scan`."""

import io
import pickle
from collections.abc import Callable
from copy import deepcopy
from datetime import timezone, tzinfo
from typing import Any, TypeAlias, TypeVar
from zoneinfo import ZoneInfo

import pyarrow as pa

from . import _native
from ._arrow import TypeLike, to_array, to_type
from ._fingerprint import fingerprint
from .errors import BuildError

S = TypeVar("S")
FoldFunction: TypeAlias = Callable[[S, dict[str, Any]], tuple[S, Any]]
"""Takes the state and one row, and returns the next state and the row's output."""
Segment: TypeAlias = tuple[bool, bytes | None, int, bool]
"""Rows of one group: whether they continue the last segment, the saved state that they start from if there is one,
their number, and whether to save the state after them."""

# All that a stored state may hold besides Python's basic types. Unpickling anything else could run any code, and
# whoever can write to a Catchment could choose that code.
_STATE_TYPES = {
    "builtins": ("complex", "bytearray", "int", "float", "list", "set", "dict"),
    "collections": ("Counter", "OrderedDict", "defaultdict", "deque"),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "zoneinfo": ("ZoneInfo",),
}


class Fold:
    """A user's fold."""

    def __init__(self, fn: FoldFunction[Any], init: object, dtype: TypeLike, version: object) -> None:
        if not callable(fn):
            raise BuildError(f"a fold takes a function `fn(state, row)` and then its first state, but got {fn!r}")
        self.fn = fn
        self.init = deepcopy(init)
        self.type = to_type(dtype)
        self._version = version

    def version(self) -> int:
        """A number that changes when the fold is edited."""
        return int.from_bytes(fingerprint(self.fn, self.init, str(self.type), self._version)[:4], "big")

    def start(self, columns: list[str]) -> "Folding":
        return Folding(self, columns)


class Folding:
    """A fold over one sequence of batches."""

    def __init__(self, fold: Fold, columns: list[str]) -> None:
        self._fold = fold
        self._columns = columns
        self._state: object = deepcopy(fold.init)

    def fold(self, arrays: list["pa.Array[Any]"], segments: list[Segment]) -> tuple["pa.Array[Any]", list[bytes]]:
        """The output for each row, and the last state of each segment that is to be saved."""
        rows = zip(*(array.to_pylist() for array in arrays), strict=True)
        outputs: list[object] = []
        saved = []
        for is_carried, stored, count, saves in segments:
            if not is_carried:
                self._state = deepcopy(self._fold.init) if stored is None else _StateReader(io.BytesIO(stored)).load()
            outputs += (self._step(next(rows)) for _ in range(count))
            if saves:
                bytes_out = io.BytesIO()
                _StateWriter(bytes_out, protocol=4).dump(self._state)
                saved.append(bytes_out.getvalue())
        return to_array(outputs, self._fold.type), saved

    def _step(self, values: tuple[Any, ...]) -> object:
        if _native.is_exiting():
            raise SystemExit
        result = self._fold.fn(self._state, dict(zip(self._columns, values, strict=True)))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"a fold must return (state, output), but it returned {result!r}")
        self._state, output = result
        # The output may be a part of the state, which the next row is free to change.
        return deepcopy(output) if isinstance(output, list | dict) else output


class _StateWriter(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, tzinfo) and not isinstance(value, timezone):
            return ZoneInfo, (str(value),)
        kind = value if isinstance(value, type) else type(value)
        if kind.__name__ in _STATE_TYPES.get(kind.__module__, ()):
            return NotImplemented
        raise TypeError(
            f"the state of a `scan` is stored, and cannot hold a {kind.__name__}; make it of numbers, text, dates and "
            "times, in tuples, lists, dicts, sets and deques"
        )


class _StateReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _STATE_TYPES.get(module, ()):
            raise pickle.UnpicklingError(f"the stored state names {module}.{name}, which no state may hold")
        return super().find_class(module, name)
