"""What runs did, and what tables hold."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from typing import Any, TypeVar

import pyarrow as pa

from ._display import Displayed, Grid, counted
from ._options import moment
from .errors import RippleError

T = TypeVar("T")


def from_json(kind: type[T], values: dict[str, Any]) -> T:
    """Makes the dataclass `kind` from those of `values` that it has fields for."""
    return kind(**{known.name: values[known.name] for known in fields(kind) if known.name in values})  # type: ignore[arg-type]


def parse_time(text: str) -> datetime:
    """Reads a time from the engine's JSON."""
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


@dataclass(frozen=True)
class TableReport:
    """What a run did to one table."""

    table: str
    mode: str
    strategy: str
    """`incremental`, `full` or `unchanged`."""
    reason: str | None
    """Why it was recomputed in full, such as `first_run` or `definition_changed`."""
    detail: str | None
    """What caused that, in words."""
    added: int
    """The rows that it gained. An update counts here and in `removed`."""
    removed: int
    rows: int
    """The rows that it has now."""
    bytes_read: int
    elapsed_ms: float
    operators: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """From `explain`: the operators that maintain it."""
    verdict: dict[str, Any] | None = field(default=None, repr=False)
    """From `verify`: its `result` is `matches`, `differs` or `skipped`."""

    def _cells(self) -> list[object]:
        strategy = f"{self.strategy} ({self.reason})" if self.reason else self.strategy
        return [self.table, strategy, self.added, self.removed, self.rows, self.bytes_read, round(self.elapsed_ms, 1)]


@dataclass(frozen=True)
class CheckReport:
    """What a run found for one check."""

    name: str
    severity: str
    result: str
    """`passed`, `failed` or `skipped`."""
    rows: int
    """How many rows it finds."""
    first_rows: list[str] = field(default_factory=list)
    """A few of them, each as `id = 7, ...`."""
    detail: str | None = None
    """Why it was skipped, or why its query could not run."""


@dataclass(frozen=True)
class Published:
    """What publishing did to a Delta table."""

    table: str
    location: str
    version: int | None
    """The Delta table's latest version, if it exists."""
    added: int
    """The rows that it gained. An update counts here and in `removed`."""
    removed: int
    bytes_written: int
    detail: str | None
    """Why all rows were read, if they were."""


@dataclass(frozen=True)
class FailedRun:
    """A run that committed nothing."""

    stamp: datetime
    kind: str
    message: str


_HEADINGS = ["table", "strategy", "added", "removed", "rows", "bytes_read", "ms"]


class Report(Displayed):
    """What a run did. `report["name"]` is the entry of one table."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self.pond: str = values["pond"]
        self.version: int = values["version"]
        """The Pond's version after the run."""
        self.stamp = parse_time(values["stamp"])
        """When the run began."""
        self.action: str | None = values.get("action")
        """For a restore, a rename or an erasure, what it did."""
        self.skipped: bool = values["skipped"]
        """Whether the run called `skip` and changed no table."""
        self.tables = [from_json(TableReport, table) for table in values["tables"]]
        """Every table that it wrote or found up to date."""
        self.checks = [from_json(CheckReport, check) for check in values.get("checks", [])]
        """The checks that its commit evaluated."""
        self.published = [from_json(Published, target) for target in values.get("published", [])]
        """The Delta tables that a project published after its commit."""
        self.failure: RippleError | None = None
        """With `keep_going`, the error of the Ripples that were left out."""

    def __getitem__(self, table: str) -> TableReport:
        for entry in self.tables:
            if entry.table.lower() == table.lower():
                return entry
        raise KeyError(f"this run of `{self.pond}` did not write `{table}`")

    def to_dict(self) -> dict[str, Any]:
        """Every detail, as `ripple-run run --json` prints it for a Pond."""
        return self._values

    def _grid(self) -> Grid:
        is_explained = (table for table in self.tables if table.detail and table.reason != "first_run")
        notes = [f"{table.table}: {table.detail}" for table in is_explained]
        notes += [f"{table.table}: {table.verdict['result']}" for table in self.tables if table.verdict]
        failed = (check for check in self.checks if check.result == "failed")
        notes += [f"check {check.name}: found {counted(check.rows, 'row')}" for check in failed]
        notes += [f"error[{self.failure.kind}]: {self.failure}"] if self.failure else []
        title = ", ".join(filter(None, [self.pond, f"version {self.version}", self.action]))
        rows = [table._cells() for table in self.tables]
        return Grid(_HEADINGS, rows, title, notes)


class Reports(Displayed, list[Report]):
    """A list of past runs."""

    def _grid(self) -> Grid:
        rows = [[run.version, run.stamp, *table._cells()] for run in self for table in run.tables]
        return Grid(["version", "stamp", *_HEADINGS], rows)


@dataclass(frozen=True, repr=False)
class TableInfo(Displayed):
    """What a table or view is and holds."""

    pond: str
    name: str
    mode: str
    """`merge`, `append`, `view`, or `overwrite` for a plain table."""
    pk: list[str]
    columns: dict[str, str]
    """Each column's DuckDB type name."""
    schema: pa.Schema
    rows: int
    bytes: int
    """The size of its Parquet files."""
    index_bytes: int
    """The size of its key index and its operator state."""
    changed_at: datetime
    history_from: datetime
    """The earliest time that it can be read at."""
    retain_n: int | None
    retain_t: timedelta | None
    cluster_by: list[str]
    ripple: str | None
    """The Ripple of a project that writes it."""
    retired: bool
    """Whether that Ripple was removed, so that nothing updates the table."""
    view: str | None
    """The query of a view."""
    description: str | None
    column_descriptions: dict[str, str]

    @classmethod
    def _of(cls, values: dict[str, Any]) -> "TableInfo":
        times = {name: moment(values[name]) for name in ("changed_at", "history_from")}
        retain_t = None if values["retain_t"] is None else timedelta(microseconds=values["retain_t"])
        return from_json(cls, values | times | {"columns": dict(values["columns"]), "retain_t": retain_t})

    def _grid(self) -> Grid:
        rows = [
            [name, kind, "pk" if name in self.pk else "", self.column_descriptions.get(name, "")]
            for name, kind in self.columns.items()
        ]
        title = f"{self.pond}.{self.name} ({self.mode}, {counted(self.rows, 'row')})"
        return Grid(
            ["column", "type", "key", "description"], rows, title, [self.description] if self.description else []
        )


class Tables(Displayed, list[TableInfo]):
    """A list of tables."""

    @classmethod
    def _of(cls, tables: Iterable[dict[str, Any]]) -> "Tables":
        return cls(map(TableInfo._of, tables))

    def _grid(self) -> Grid:
        rows = [[f"{t.pond}.{t.name}", t.mode, ", ".join(t.pk), t.rows, t.bytes, t.changed_at] for t in self]
        return Grid(["table", "mode", "pk", "rows", "bytes", "changed_at"], rows)


@dataclass(frozen=True)
class Erased:
    """What an erasure removed or, in a dry run, would remove."""

    pond: str
    table: str
    version: int
    rows: int
    """The number of current rows."""
    earlier_versions: int
    """The number of rows that were only in the table's history."""
    copies: int
    """The number of rows in its drop log, and in its copies of input files."""
    first_rows: list[str]
    consumers: list[dict[str, Any]]
    """The `pond` and `name` of all that may hold rows from the table. Erase them yourself where not `is_maintained`."""


@dataclass(frozen=True)
class Compacted:
    """What a compaction did."""

    pond: str
    version: int
    files_before: int
    files_after: int
    deleted_files: int
    deleted_bytes: int
