"""`@puddle`: local stand-ins for the tables of a Pond's Sources."""

import glob
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, overload

import pyarrow as pa

from . import _native, _registry
from ._arrow import TableLike
from ._catchment import Catchment, PathLike
from ._duckdb import read_beside
from ._options import Names, names
from ._rows import Rows, import_duckdb
from .errors import BuildError, InputError

PuddleMode: TypeAlias = Literal["merge", "append", "overwrite"]
F = TypeVar("F", bound=Callable[["Puddle"], object])


class WrittenTable(NamedTuple):
    """One table of a Puddle. Puddles are small, so it is held in memory."""

    name: str
    mode: str
    pk: list[str]
    rows: pa.Table


@dataclass(frozen=True)
class PuddleDefinition:
    """A function, with what `@puddle` says about it."""

    function: Callable[["Puddle"], Any]
    target: str
    write: PuddleMode | None
    pk: list[str]
    fixed: bool

    def call(self, hydration: _native.Hydration, folder: Path, samples: str) -> list[WrittenTable]:
        """Runs the function for the Pond in `folder`. `samples` is the root of the real Catchment."""
        with TemporaryDirectory() as scratch:
            handle = Puddle(self, hydration, folder, samples, Path(scratch))
            result = self.function(handle)
            if isinstance(result, str | os.PathLike):
                handle.write_path(result)
            elif result is not None:
                handle.write_table(result)
            for file in sorted(handle.path.glob("*.parquet")):
                handle.write_table(file.stem, handle._read_file(file))
        if not handle._written:
            raise BuildError("its function gave no rows; return a table or a path, or call p.write_table(...)")
        return list(handle._written.values())


class Puddle:
    """What the function of a `@puddle` receives."""

    def __init__(
        self, definition: PuddleDefinition, hydration: _native.Hydration, folder: Path, samples: str, scratch: Path
    ) -> None:
        self._definition = definition
        self._hydration = hydration
        self._folder = folder
        self._samples = samples
        self._con: Any = None
        self._written: dict[str, WrittenTable] = {}
        self.target = definition.target
        source, _, table = self.target.partition(".")
        self.source = source
        """The Pond that it stands in for."""
        self.table = table or None
        """The table that it stands in for, or None if it stands in for a whole Source."""
        self.path = scratch
        """An empty folder. Each `NAME.parquet` that the function leaves there becomes a table."""

    @property
    def con(self) -> Any:
        """An empty DuckDB connection, in memory. It needs the extra `duckdb`."""
        if self._con is None:
            self._con = import_duckdb().connect()
        return self._con

    def query(self, sql: str) -> Rows:
        """Runs a query on Ripple's own engine. It may read the Puddles that are defined before this one."""
        return Rows(lambda: self._hydration.query(sql), connect=lambda: self.con)

    def catchment(self, root: PathLike | None = None) -> "Samples":
        """The real Catchment: the one at `root`, relative to the Pond's folder, or by default the one of `--root`."""
        if root is not None and "://" not in os.fspath(root):
            root = self._folder / Path(root).expanduser()
        return Samples(Catchment(root or self._samples), self)

    @overload
    def write_table(self, rows: TableLike, /, *, write: PuddleMode | None = None, pk: Names | None = None) -> None: ...
    @overload
    def write_table(
        self, name: str, rows: TableLike, /, *, write: PuddleMode | None = None, pk: Names | None = None
    ) -> None: ...
    def write_table(
        self, first: Any, second: Any = None, /, *, write: PuddleMode | None = None, pk: Names | None = None
    ) -> None:
        """Sets the rows of the target, or of the named table. `write` and `pk` replace those of `@puddle`."""
        name, rows = (self.table, first) if second is None else (first, second)
        if name is None:
            raise BuildError("it stands in for a whole Source, so name each table: p.write_table(name, rows)")
        keys = self._definition.pk if pk is None else names(pk)
        mode = _mode(write or self._definition.write, keys)
        self._written[name.lower()] = WrittenTable(name, mode, keys, read_beside(self._con, rows).read_all())

    def write_path(self, path: PathLike) -> None:
        """Takes the rows from a file or glob, relative to the Pond's folder, in any format that `load` reads.

        For a whole Source, each file becomes the table of its name.
        """
        if self.table is not None:
            return self.write_table(self._read_file(path))
        files = sorted(glob.glob(os.path.expanduser(path), root_dir=self._folder))
        if not files:
            raise InputError(f"no file matches {os.fspath(path)}")
        for file in files:
            self.write_table(Path(file).name.partition(".")[0], self._read_file(file))

    def _read_file(self, path: PathLike) -> pa.Table:
        return Rows(lambda: self._hydration.file(os.fspath(path))).to_arrow()


class Samples:
    """A real Catchment, to take a Puddle's rows from."""

    def __init__(self, catchment: Catchment, puddle: Puddle) -> None:
        self._catchment = catchment
        self._puddle = puddle

    def get(self, table: str | None = None, pond: str | None = None) -> Rows:
        """All rows of a table, which by default is the Puddle's target."""
        table = table or self._puddle.table
        if table is None:
            raise BuildError("it stands in for a whole Source, so name the table: p.catchment().get(name)")
        return self.query('SELECT * FROM "{}"'.format(table.replace('"', '""')), pond)

    def query(self, sql: str, pond: str | None = None) -> Rows:
        """Runs a query in which bare names are the tables of `pond`, which by default is the Puddle's Source."""
        rows = self._catchment.query(sql, pond=pond or self._puddle.source)
        rows._connect = lambda: self._puddle.con
        return rows

    def tables(self, pond: str | None = None) -> list[str]:
        """The names of the tables of `pond`, which by default is the Puddle's Source."""
        return [table.name for table in self._catchment.tables(pond or self._puddle.source)]


def puddle(
    target: str, *, write: PuddleMode | None = None, pk: Names | None = None, fixed: bool = False
) -> Callable[[F], F]:
    """Makes a function in `src/puddles.py` a Puddle: the rows that stand in for a table in local runs and tests.

    The function receives a `Puddle`. It returns the rows or the path of a file, or it calls `write_table`.

    Args:
        target: `source.table`, or `source` alone if the function names each table. With the Pond's own name, it gives
            the state that a table has before each local run.
        write: `merge` or `append` makes it a Trickle, so that `pond test` takes the incremental path.
        pk: Its primary key. Without `write`, it makes a merge Trickle.
        fixed: With True, it has all of its rows in every round of `pond test`.
    """
    if not isinstance(target, str):
        raise BuildError('@puddle needs its target, as in @puddle("orders.order_line")')
    _mode(write, names(pk))

    def decorate(function: F) -> F:
        _registry.add(PuddleDefinition(function, target, write, names(pk), fixed))
        return function

    return decorate


def _mode(write: PuddleMode | None, pk: list[str]) -> str:
    """Checks `write`, or gives its default."""
    allowed = ["merge", "append"] if pk else ["overwrite", "merge", "append"]
    if write is not None and write not in allowed:
        raise BuildError(f"`write` is {write!r}, but {'with a pk ' if pk else ''}it must be one of {allowed}")
    return write or allowed[0]
