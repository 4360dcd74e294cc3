"""The Catchment, which is where a script or a notebook starts."""

import json
import os
from collections.abc import Mapping, Sequence, Sized
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from . import _native
from ._arrow import TableLike
from ._function import Function
from ._options import (
    AsOf,
    CatchmentSettings,
    Names,
    RunSettings,
    Span,
    TableOptions,
    Value,
    micros,
    names,
    point,
    size,
    span,
    table_options,
    values,
)
from ._pond import Pond
from ._reports import Compacted, Erased, FailedRun, Published, Report, Reports, TableInfo, Tables, from_json, parse_time
from ._ripple import RippleFunction, in_order
from ._rows import Rows
from .errors import BuildError, InputError, warn
from .trickle.builder import sql_text
from .trickle.io import Delta

PathLike: TypeAlias = str | os.PathLike[str]
LoadMode: TypeAlias = Literal["merge", "append", "overwrite", "upsert", "delete", "zset"]


class Catchment:
    """A folder or bucket that holds Ponds' tables. It is not a server: any number of processes may open the same one.

    One object can be shared between threads, used after a `fork`, and pickled.
    """

    def __init__(
        self,
        root: PathLike | None = None,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        cache_limit: int | str | None = None,
        grace: Span | None = None,
        wait: Span | None = None,
        now: datetime | None = None,
        cluster: str | None = None,
    ) -> None:
        """Opens a Catchment. The first run creates it.

        Args:
            root: A folder, or `s3://bucket/prefix`. The default is `$RIPPLE_ROOT`, or else `./catchment`.
            threads: How many threads large work may use. The default is one for each core.
            memory_limit: The memory to work in, such as `"512MiB"`. The rest spills to disk. The default is 4 GiB.
            cache_limit: The disk space for copies of a bucket's files. The default is 8 GiB.
            grace: How long a file is kept after the last version that needed it. The default is an hour.
            wait: How long a run waits for another run of the same Pond. The default is 10 seconds.
            now: The time that `now()` and `current_date` give. By default, each run and query takes its own start.
            cluster: The URL of a scheduler to send full builds to.
        """
        given = os.fspath(root or os.environ.get("RIPPLE_ROOT") or "catchment")
        self.root = given if "://" in given else str(Path(given).expanduser().absolute())
        self._settings = CatchmentSettings(
            threads, size(memory_limit), size(cache_limit), span(grace), span(wait), micros(now), cluster
        )
        self._functions: dict[str, Function] = {}
        self._opened: tuple[int, _native.Catchment] | None = None
        self._handle()

    def register(self, function: Function) -> Function:
        """Lets later runs and queries call `function`, in place of any of the same name. It works as a decorator."""
        if not isinstance(function, Function):
            raise TypeError("`register` takes a function that is decorated with @function(args, returns)")
        self._functions[function.name.lower()] = function
        return function

    def load(
        self,
        table: str,
        rows: TableLike | PathLike | Sequence[PathLike],
        *,
        mode: LoadMode | None = None,
        pk: Names | None = None,
        **options: Any,
    ) -> Report:
        """Writes rows or files to `table`, which is `pond.table`, in one run.

        Args:
            table: The table to write.
            rows: Anything that has the Arrow C stream, a dict of columns, or a list of dicts. Or else paths, globs and
                `s3://` URLs, of any format that `ripple-run load` reads.
            mode: With `merge`, the rows are the whole new state. `append` adds them, and `overwrite` replaces a plain
                table. `upsert`, `delete` and `zset` change a merge Trickle by key. The default is the table's mode, or
                `merge` for a new table that has a `pk`.
            pk: The primary key. The table remembers it.
            options: Those of `Pond.merge_table`. Files also take the flags of `ripple-run load`, such as
                `delimiter=";"` or `types={"zip": "VARCHAR"}`.
        """
        paths: Sequence[Any] = rows if isinstance(rows, list | tuple) else [rows]
        if paths and all(isinstance(path, str | os.PathLike) for path in paths):
            flags = _flags({"mode": mode, "pk": pk, **options})
            args = [*flags, "--", table, *(os.path.expanduser(path) for path in paths)]
            return Report(json.loads(self._with_functions().load_files(args)))
        return self._load_rows(table, rows, mode, table_options(pk, **options))

    def begin(
        self, pond: str, *, ivm: bool = True, require_incremental: bool = False, now: datetime | None = None
    ) -> Pond:
        """Begins one run of `pond`. In a `with` block it commits at the end, or commits nothing on an exception.

        Args:
            pond: The Pond's name. It need not exist yet.
            ivm: With False, every output is recomputed in full, and its state is rebuilt.
            require_incremental: With True, a full recompute raises `DeltaError` instead, except on a first run.
            now: The time that `now()` and `current_date` give.
        """
        return Pond(self._with_functions().begin(pond, RunSettings(ivm, require_incremental, micros(now))))

    def run(
        self,
        pond: str,
        *ripples: RippleFunction,
        ivm: bool = True,
        require_incremental: bool = False,
        now: datetime | None = None,
    ) -> Report:
        """Calls `ripples` and their parents in one run of `pond`, one after another on this thread, and commits.

        Each is a function that takes the `Pond`. If another run commits first, it starts again. An exception of a
        Ripple is raised as it is, and nothing is committed. The options are those of `begin`.
        """
        return self._run(pond, ripples, RunSettings(ivm, require_incremental, micros(now)))

    def explain(self, pond: str, *ripples: RippleFunction) -> Report:
        """Reports each output's operators, and what `run` would do to it and why. Nothing is written."""
        return self._run(pond, ripples, RunSettings(purpose="explain"))

    def verify(self, pond: str, *ripples: RippleFunction) -> Report:
        """Recomputes each output from the source versions that it last read, and reports a `verdict` for each."""
        return self._run(pond, ripples, RunSettings(purpose="verify"))

    def run_project(
        self,
        folder: PathLike = ".",
        *,
        only: Names | None = None,
        keep_going: bool = False,
        ivm: bool = True,
        require_incremental: bool = False,
        now: datetime | None = None,
    ) -> Report:
        """Runs the Pond whose `pond.toml` is in `folder`, as `ripple-run run` does.

        `only` selects Ripples, as in `["revenue+"]`. With `keep_going`, the Ripples that do not depend on a failure are
        committed, and the report has the `failure`. The other options are those of `begin`.
        """
        settings = RunSettings(ivm, require_incremental, micros(now))
        text, failure = self._with_functions().run_project(os.fspath(folder), names(only), keep_going, settings)
        report = Report(json.loads(text))
        report.failure = failure
        return report

    def query(
        self, sql: Any, params: Sequence[Value] = (), *, pond: str | None = None, as_of: AsOf | None = None
    ) -> Rows:
        """Runs one read-only query in DuckDB's dialect. It sees one whole version of each Pond.

        Args:
            sql: The query, which names tables as `pond.table`. `pond.table__history` has every version of each row.
                It may be an Ibis expression.
            params: The values of `$1`, `$2` and so on. They are never read as SQL.
            pond: The Pond whose tables the query may name by their bare names.
            as_of: Reads each table as it was at this time, or at this version of its Pond.
        """
        args = sql_text(sql), values(params), pond, None if as_of is None else point(as_of)
        return Rows(lambda: self._with_functions(versioned=False).query(*args))

    def get(self, table: str, key: Value | tuple[Value, ...]) -> dict[str, Any] | None:
        """The row of `pond.table` that has the pk `key`, if there is one. For a pk of several columns, give a tuple."""
        parts = values(key if isinstance(key, tuple) else (key,))
        if None in parts:
            raise TypeError("a pk cannot be None")
        row = self._handle().get(table, parts)
        return None if row is None else dict(row.to_pylist()[0])

    def changes(self, table: str, since: int = 0) -> tuple[Delta, int]:
        """The net change to `pond.table` after the version `since` of its Pond, and the version to pass next time."""
        delta, version = self._handle().changes(table, since)
        return Delta(delta), version

    def version(self, pond: str) -> int:
        """The newest version of `pond`, or 0 if it has never committed."""
        return self._handle().version(pond)

    def next_commit(self, pond: str, seen: int, *, timeout: Span | None = None) -> int:
        """Waits until `pond` has a version after `seen`, and returns the newest. After `timeout`, that may be `seen`."""
        return self._handle().next_commit(pond, seen, span(timeout))

    def ponds(self) -> list[str]:
        """The names of the Ponds that have tables."""
        return self._handle().ponds()

    def tables(self, pond: str | None = None) -> Tables:
        """The tables of `pond`, or of all Ponds."""
        ponds = self.ponds() if pond is None else [pond]
        return Tables._of(table for name in ponds for table in self._handle().tables(name))

    def table_info(self, table: str) -> TableInfo | None:
        """The table called `pond.table`, if there is one."""
        found = self._handle().table_info(table)
        return TableInfo._of(found) if found else None

    def publish_delta(self, table: str, location: PathLike, *, ivm: bool = True) -> Published:
        """Makes the Delta table in a folder, or at an `s3://` URL, equal to `table`, which is `pond.table`.

        Call it after each commit. It writes all that has changed since the last call that succeeded. The location must
        be empty at first. With `ivm=False` all rows are compared, which mends a damaged Delta table.
        """
        return from_json(Published, json.loads(self._handle().publish_delta(table, os.path.expanduser(location), ivm)))

    def history(self, pond: str) -> Reports:
        """The reports of the recent runs of `pond`, oldest first."""
        return Reports(map(Report, json.loads(self._handle().history(pond))))

    def failed_runs(self, pond: str) -> list[FailedRun]:
        """The recent runs of `pond` that failed, oldest first. Those that `begin` made are not recorded."""
        runs = json.loads(self._handle().failed_runs(pond))
        return [FailedRun(parse_time(run["stamp"]), run["kind"], run["message"]) for run in runs]

    def behind(self, pond: str) -> dict[str, list[str]]:
        """The tables of `pond` that lack some change, each with the sources that it is behind."""
        return {found["table"]: found["sources"] for found in json.loads(self._handle().behind(pond))}

    def drop(self, table: str) -> bool:
        """Removes `pond.table` with its history, and returns whether there was one."""
        pond, name = split_name(table)
        dropped = []
        self.run(pond, lambda run: dropped.append(run.drop_table(name)))
        return dropped[-1]

    def restore(self, target: str, to: AsOf) -> Report:
        """Gives `pond.table`, or all tables of a Pond, the rows that it had at a version or a time.

        It is a new commit, so the history stays whole, and consumers take it as an ordinary change.
        """
        return Report(json.loads(self._with_functions().restore(target, point(to))))

    def rename(self, table: str, new_name: str) -> Report:
        """Renames `pond.table` within its Pond. It keeps its history, and its readers keep their state."""
        return Report(json.loads(self._with_functions().rename(table, new_name)))

    def erase(self, table: str, where: str, params: Sequence[Value] = (), *, dry_run: bool = False) -> Erased:
        """Removes the rows that meet the SQL condition `where` from `pond.table`, and from all of its history.

        This cannot be undone, so look at a `dry_run` first. Each consumer's next run erases what came from those rows.
        The old files are deleted after the grace period, or at once by `compact` with a `grace` of zero.
        """
        return from_json(Erased, json.loads(self._with_functions().erase(table, where, values(params), dry_run)))

    def compact(self, pond: str, tables: Names | None = None, *, grace: Span | None = None) -> Compacted:
        """Merges the logs and small files of `pond`, and deletes the files that have been unused for `grace`."""
        done = self._handle().compact(pond, None if tables is None else names(tables), span(grace))
        return from_json(Compacted, json.loads(done))

    def __repr__(self) -> str:
        return f"Catchment({self.root!r})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def _handle(self) -> _native.Catchment:
        """The engine's handle. The child of a `fork` needs its own, since it has none of its parent's threads."""
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = (os.getpid(), _native.Catchment(self.root, self._settings))
        return self._opened[1]

    def _with_functions(self, *, versioned: bool = True) -> _native.Catchment:
        handle = self._handle()
        for function in list(self._functions.values()):
            handle = handle.with_function(function._to_native(versioned=versioned))
        return handle

    def _run(self, pond: str, functions: Sequence[RippleFunction], settings: RunSettings) -> Report:
        if not functions:
            raise BuildError("there is no Ripple to run; pass functions, or run a folder with `run_project`")
        ripples = in_order(functions)

        def attempt(run: _native.Run) -> None:
            for ripple in ripples:
                ripple.call(run)

        values = json.loads(self._with_functions().run(pond, settings, attempt))
        for ripple in ripples if settings.purpose == "write" else ():
            if (location := ripple.publish_location()) is not None:
                published = self._handle().publish_delta(f"{pond}.{ripple.main_table()}", location, settings.ivm)
                values.setdefault("published", []).append(json.loads(published))
        return Report(values)

    def _load_rows(self, table: str, rows: Any, mode: LoadMode | None, options: TableOptions) -> Report:
        pond, name = split_name(table)
        if mode is not None and mode not in get_args(LoadMode):
            raise BuildError(f"`{mode}` is not a mode; use one of {', '.join(get_args(LoadMode))}")
        attempts = 0

        def load(run: Pond) -> None:
            nonlocal attempts
            attempts += 1
            # A stream that was read once would now seem empty, and a merge would then remove every row.
            if attempts > 1 and not isinstance(rows, Sized):
                raise InputError(f"another run of `{pond}` committed first, and these rows cannot be read twice")
            run._write(mode or _default_mode(run, name, options), name, rows, options)

        report = self.run(pond, load)
        if mode is None and any(entry.mode == "merge" and entry.removed > entry.added for entry in report.tables):
            warn(f'the rows were the whole new state of `{table}`, so the others are gone; mode="upsert" keeps them')
        return report


def split_name(table: str) -> tuple[str, str]:
    """The two parts of `pond.table`."""
    pond, dot, name = table.partition(".")
    if not dot:
        raise BuildError(f"`{table}` does not say which Pond it is in; write `pond.{table}`")
    return pond, name


def _default_mode(run: Pond, name: str, options: TableOptions) -> str:
    """The mode of a load that names none. It must never remove rows that only upserts have brought."""
    stored = run.table_info(name)
    table = f"{run.name}.{name}"
    if stored is None and not options.pk:
        modes = 'a `pk` for rows that change, mode="append" for rows that are only added, or mode="overwrite"'
        raise BuildError(f"`{table}` is a new table, so say what it is: give {modes} for a plain table")
    if stored and stored.mode == "merge" and stored.rows and not run._run.has_whole_state(name):
        modes = 'mode="upsert" to keep the rows that these lack, or mode="merge" to remove them'
        raise BuildError(f"`{table}` may have been fed by upserts; pass {modes}")
    return stored.mode if stored else "merge"


def _flags(options: dict[str, Any]) -> list[str]:
    """Keyword arguments as the flags of `ripple-run load`."""
    flags = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(given, Mapping):
            flags += [f"{flag}={key}={text}" for key, text in given.items()]
        elif isinstance(given, list | tuple):
            flags += [f"{flag}={text}" for text in given]
        elif isinstance(given, timedelta):
            flags.append(f"{flag}={given // timedelta(microseconds=1)}us")
        elif isinstance(given, bool):
            flags += [f"{flag}={str(given).lower()}"] if name == "interleave" else [flag] * given
        elif given is not None:
            flags.append(f"{flag}={given}")
    return flags
