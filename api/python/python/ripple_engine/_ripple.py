"""`@ripple`, and running Ripples one after another."""

import inspect
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias, TypeVar, overload

from . import _native, _registry
from ._options import Names, names
from ._pond import Pond
from .errors import BuildError

RippleFunction: TypeAlias = Callable[[Pond], object]
Parent: TypeAlias = RippleFunction | str
F = TypeVar("F", bound=RippleFunction)


@dataclass(frozen=True, eq=False)
class Ripple:
    """A function, with what `@ripple` says about it."""

    function: RippleFunction
    name: str
    parents: tuple[Parent, ...] = ()
    reads: list[str] | None = None
    writes: list[str] | None = None
    publish_delta: str | os.PathLike[str] | None = None

    @staticmethod
    def of(function: RippleFunction) -> "Ripple":
        """The Ripple of a decorated function, or one with the defaults for any other."""
        if not callable(function):
            raise BuildError(f"a Ripple is a function that takes the Pond, but got {function!r}")
        declared: Ripple | None = getattr(function, "_ripple", None)
        if declared is None:
            return Ripple(function, _name_of(function))
        # Another decorator may have wrapped the function, and copied this attribute.
        return Ripple(
            function, declared.name, declared.parents, declared.reads, declared.writes, declared.publish_delta
        )

    def parent_names(self) -> list[str]:
        return [parent if isinstance(parent, str) else Ripple.of(parent).name for parent in self.parents]

    def publish_location(self, folder: str | os.PathLike[str] = "") -> str | None:
        """Where its table is published, if it is. A path starts from `folder`."""
        if self.publish_delta is None:
            return None
        location = os.path.expanduser(self.publish_delta)
        return location if "://" in location else os.path.join(folder, location)

    def main_table(self) -> str:
        """The table that has its name, or else the last one that it writes."""
        tables = self.writes or [self.name]
        return next((table for table in tables if table.lower() == self.name.lower()), tables[-1])

    def call(self, run: _native.Run, unordered: Collection[str] = ()) -> None:
        """Runs the function as a part of `run`."""
        pond = Pond(run.ripple(self.name), self.name, unordered)
        try:
            result = self.function(pond)
            if inspect.iscoroutine(result) or inspect.isgenerator(result):
                result.close()
                raise BuildError(f"`{self.name}` is async or a generator, so it did nothing; make it a plain function")
            pond._connection.save()
        finally:
            pond._connection.close()


@overload
def ripple(func: F, /) -> F: ...
@overload
def ripple(
    *,
    parents: Parent | Iterable[Parent] | None = None,
    name: str | None = None,
    reads: Names | None = None,
    writes: Names | None = None,
    publish_delta: str | os.PathLike[str] | None = None,
    always_run: bool = False,
) -> Callable[[F], F]: ...
def ripple(
    func: F | None = None,
    /,
    *,
    parents: Parent | Iterable[Parent] | None = None,
    name: str | None = None,
    reads: Names | None = None,
    writes: Names | None = None,
    publish_delta: str | os.PathLike[str] | None = None,
    always_run: bool = False,
) -> F | Callable[[F], F]:
    """Makes a function a Ripple. It is called with the `Pond` in each run.

    A run that loses a race calls it again, and so do `explain` and `verify`. So it should have no effect outside the
    Pond. If it raises, the run commits nothing.

    Args:
        parents: The Ripples that must finish first, as functions or as names. A name can be one in `pond.toml`.
        name: Its name. The default is the function's.
        reads: In a project, the tables that it reads. It then runs after the Ripples that write them.
        writes: In a project, the tables that it writes. The Ripples that read them then run after it.
        publish_delta: A folder or `s3://` URL at which its table is published as Delta after each run. That is the
            table of its own name, or else the last in `writes`.
        always_run: Not used, because every Ripple is called in every run. Duckstring needs it.
    """
    listed = (parents,) if isinstance(parents, str) or callable(parents) else tuple(parents or ())
    read, written = (None if given is None else names(given) for given in (reads, writes))

    def decorate(function: F) -> F:
        if not callable(function):
            raise BuildError(f"@ripple takes only keyword arguments, as in @ripple(name={function!r})")
        declared = Ripple(function, name or _name_of(function), listed, read, written, publish_delta)
        vars(function)["_ripple"] = declared
        _registry.add(declared)
        return function

    return decorate if func is None else decorate(func)


def in_order(functions: Iterable[RippleFunction]) -> list[Ripple]:
    """The Ripples of `functions` and their parents. Each comes after its parents, and otherwise as given."""
    by_name: dict[str, Ripple] = {}

    def add(function: RippleFunction) -> None:
        found = Ripple.of(function)
        if found.name in by_name and by_name[found.name].function is function:
            return
        for parent in found.parents:
            # A function of the same name that was given too is a newer version of it, as in a notebook.
            if not isinstance(parent, str) and Ripple.of(parent).name not in {*given, *by_name}:
                add(parent)
        if by_name.setdefault(found.name, found) is not found:
            raise BuildError(f"two Ripples are called `{found.name}`; give one another name with @ripple(name=...)")

    functions = list(functions)
    given = [Ripple.of(function).name for function in functions]
    for function in functions:
        add(function)
    parents = {name: found.parent_names() for name, found in by_name.items()}
    for name, wanted in parents.items():
        for parent in (parent for parent in wanted if parent not in by_name):
            raise BuildError(f"the parent `{parent}` of `{name}` is not among the Ripples of this run; pass it too")
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as cycle:
        raise BuildError(f"these Ripples wait for each other: {' -> '.join(cycle.args[1])}; break the cycle") from None
    ordered: dict[str, Ripple] = {}
    while len(ordered) < len(by_name):
        ready = next(name for name in by_name if name not in ordered and ordered.keys() >= set(parents[name]))
        ordered[ready] = by_name[ready]
    return list(ordered.values())


def _name_of(function: RippleFunction) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
