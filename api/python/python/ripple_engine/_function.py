"""Scalar functions of the user's own."""

from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

import pyarrow as pa

from . import _native, _registry
from ._arrow import TypeLike, to_array, to_type
from ._fingerprint import fingerprint


class Function:
    """A function that SQL and the builder's expressions can call. `function` makes one.

    Calling it from Python calls the function that it was made from.
    """

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[TypeLike], returns: TypeLike, name: str, version: int | str
    ) -> None:
        update_wrapper(self, fn, updated=())
        self.name = name
        self._fn = fn
        self._args = [to_type(arg) for arg in args]
        self._returns = to_type(returns)
        self._version = version

    def __call__(self, *arrays: Any) -> Any:
        return self._fn(*arrays)

    def __repr__(self) -> str:
        return f"<Function {self.name}({', '.join(map(str, self._args))}) -> {self._returns}>"

    def _to_native(self, *, versioned: bool = True) -> _native.Function:
        """The function as it is now. A query stores nothing, so it can do without the cost of a version."""
        version = fingerprint(self._fn, self._version).hex() if versioned else ""
        return _native.Function(self.name, self._args, self._returns, version, self._compute)

    def _compute(self, arrays: list["pa.Array[Any]"]) -> "pa.Array[Any]":
        return to_array(self._fn(*arrays), self._returns)


def function(
    args: "TypeLike | Sequence[TypeLike]", returns: TypeLike, *, name: str | None = None, version: int | str = 0
) -> Callable[[Callable[..., Any]], Function]:
    """Makes a vectorised scalar function that SQL and the builder's expressions can call.

        @function(["VARCHAR"], "VARCHAR")
        def domain(emails):
            return pyarrow.compute.replace_substring_regex(emails, ".*@", "")

    It receives one pyarrow array for each argument, NULLs included. It returns one value for each row, as an array of
    pyarrow, NumPy, pandas or Polars, or as a list. A row's value must depend only on its arguments: a run that gets two
    values for the same arguments fails. In `src/pond.py` it serves the whole Pond. Elsewhere, give it to
    `Catchment.register`.

    Args:
        args: The types of its arguments, as DuckDB names or pyarrow types.
        returns: The type of its result.
        name: Its name in SQL. The default is its name in Python.
        version: An edit to the function, or to a function or value that it names, recomputes the tables that call it.
            Change `version` when something changes that Ripple cannot see, such as a file that it reads.
    """

    def decorate(fn: Callable[..., Any]) -> Function:
        types = [args] if isinstance(args, str | pa.DataType) else args
        made = Function(fn, types, returns, name or fn.__name__, version)
        made._to_native(versioned=False)  # This checks its name and types.
        _registry.add(made)
        return made

    return decorate
