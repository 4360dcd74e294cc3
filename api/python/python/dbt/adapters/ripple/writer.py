"""Writes a model's table or view, in one run of its Pond."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from dbt.adapters.contracts.connection import AdapterResponse
from dbt.adapters.events.logging import AdapterLogger
from dbt_common.exceptions import DbtRuntimeError

from ripple_engine import Check, DeltaError, Pond, Report, RippleError, Rows, TableReport

from .database import Database
from .model import Model

logger = AdapterLogger("Ripple")

# The tables whose rows dbt computes and hands over, so that no Ripple maintains them.
Stored: TypeAlias = Literal["seed", "snapshot", "kept"]


class Written(NamedTuple):
    """What a run did to a model's table."""

    run: Report
    table: TableReport

    def response(self, label: str | None = None) -> AdapterResponse:
        """The words that dbt prints after the model's name. `label` replaces the name of the strategy."""
        table = self.table
        code = "view" if table.mode == "view" else label or table.strategy
        how = f"{code} ({table.reason})" if code == "full" else code
        change = "" if code == "unchanged" else f"+{table.added} -{table.removed}, "
        message = code if code == "view" else f"{how}: {change}{table.rows} {'row' if table.rows == 1 else 'rows'}"
        return AdapterResponse(message, code, table.added + table.removed)


class Writer:
    """Makes each write, and keeps a note in the Pond of how each table was written."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def maintain(self, model: Model, *, full_refresh: bool = False) -> Written:
        """Defines the view, or brings the output up to date. A `pk` that turns out not to be one is taken off `model`."""

        def write(pond: Pond) -> None:
            note = pond.note(_note_key(model)) or ""
            if note in ("seed", "snapshot", "kept") and pond.table_info(model.table):
                if note != "seed" and not full_refresh:
                    raise DbtRuntimeError(
                        f"{model.name} holds rows from earlier runs, which its sources may have lost, and this model "
                        "would replace them. Run it with --full-refresh if they can go"
                    )
                pond.drop_table(model.table)
            query = pond.query(model.sql)
            if model.is_view:
                query.view(model.table)
                return _set_note(pond, model, "")
            repeats = f"repeats {model.pk}"
            if model.pk and (note != repeats or full_refresh):
                columns = {name.lower() for name in query.schema()}
                try:
                    if all(column.lower() in columns for column in model.pk):
                        query.merge(model.table, pk=model.pk, **model.options)
                        return _set_note(pond, model, "")
                except DeltaError as error:
                    raise _KeyRepeats(str(error)) from error
            query.merge(model.table, **model.options)
            return _set_note(pond, model, repeats if model.pk else "")

        def write_without_key(pond: Pond) -> None:
            pond.query(model.sql).merge(model.table, **model.options)
            _set_note(pond, model, f"repeats {model.pk}")

        try:
            written = self._run(model, write, ivm=not full_refresh)
        except _KeyRepeats as repeated:
            written = self._run(model, write_without_key, ivm=not full_refresh)
            logger.warning(
                f"the unique_key of {model.name} is not unique, so it keeps all rows and has no pk: {repeated}"
            )
        stored = self._database.table(model.pond, model.table)
        model.pk = model.pk if stored and stored.pk else []
        return written

    def store(self, model: Model, kind: Stored, rows: Callable[[Pond], Rows] | None = None) -> Written:
        """Makes `rows`, or else the result of the model's query, the whole new state of its table."""

        def write(pond: Pond) -> None:
            state = rows(pond) if rows else pond.query(model.sql).rows()
            stored = pond.table_info(model.table)
            # An output must stop being one, or a run of the Pond folder would retire it.
            was_output = kind == "kept" and pond.note(_note_key(model)) != kind
            if stored and (was_output or stored.view or stored.ripple):
                pond.drop_table(model.table)
            options = {key: value for key, value in model.options.items() if key != "ivm"}
            pond.merge_table(model.table, state, replace_schema=True, **options)
            _set_note(pond, model, kind)

        return self._run(model, write)

    def keeps_rows(self, model: Model) -> bool:
        """Whether the model's table was last written with rows from earlier runs."""
        pond = self._database.catchment.begin(model.pond)
        try:
            return pond.note(_note_key(model)) in ("snapshot", "kept")
        finally:
            pond.abort()

    def drop(self, pond_name: str, tables: list[str]) -> None:
        """Removes tables and views of one Pond."""

        def drop(pond: Pond) -> None:
            for table in tables:
                pond.drop_table(table)
                _set_note(pond, Model(pond_name, table, ""), "")

        if tables:
            self._database.catchment.run(pond_name, drop)

    def _run(self, model: Model, write: Callable[[Pond], None], *, ivm: bool = True) -> Written:
        constraints = {model.constraint_name(number): sql for number, sql in enumerate(model.constraints)}
        in_the_way: set[str] = set()

        def attempt(pond: Pond) -> None:
            for name in in_the_way:
                pond.drop_check(name)
            write(pond)
            _describe(pond, model)
            pond.check(*(Check.query(name, sql) for name, sql in constraints.items()))
            former = len(constraints)
            while pond.drop_check(model.constraint_name(former)):
                former += 1

        while True:
            try:
                report = self._database.catchment.run(model.pond, attempt, ivm=ivm)
                return Written(report, report[model.table])
            except RippleError as error:
                # A run of the Pond folder has stored dbt's tests. In dbt a test does not stop its model, and it may
                # be about columns that the model no longer has. The folder's next run stores it again.
                failed = {check.name for check in error.checks}
                if broken := sorted(failed & constraints.keys()):
                    queries = "".join(f"\n{name} is: {constraints[name]}" for name in broken)
                    raise DbtRuntimeError(f"the rows break the model's contract: {error}{queries}") from error
                if failed <= in_the_way or not all(name.startswith("dbt:") for name in failed):
                    raise
                in_the_way |= failed


class _KeyRepeats(Exception):
    """Two rows have one `unique_key`. dbt allows that, and its `delete+insert` strategy is often used so."""


def _note_key(model: Model) -> str:
    return f"dbt/{model.table.lower()}"


def _set_note(pond: Pond, model: Model, note: str) -> None:
    if (pond.note(_note_key(model)) or "") != note:
        pond.set_note(_note_key(model), note)


def _describe(pond: Pond, model: Model) -> None:
    """Stores the model's descriptions, and takes those of columns that it lacks off `model`."""
    stored = pond.table_info(model.table)
    columns = {name.lower() for name in stored.columns} if stored else set()
    model.column_descriptions = {
        name: text for name, text in model.column_descriptions.items() if name.lower() in columns
    }
    pond.describe(model.table, model.description, model.column_descriptions)
