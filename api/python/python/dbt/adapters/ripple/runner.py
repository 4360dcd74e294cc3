"""Runs a model: as a maintained output or a view, or by dbt's own rules if it keeps rows from earlier runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dbt.adapters.contracts.connection import AdapterResponse
from dbt_common.exceptions import DbtRuntimeError

from ripple_engine import TableInfo

from . import kept_rows
from .database import Database
from .frozen import Frozen
from .model import Model, one_query, settings
from .project import Project, is_microbatch
from .sql_text import quote
from .writer import Writer, Written, logger

_HOW_TO_KEEP = "meta={'ripple': {'keep_rows': true}}"


@dataclass
class Built:
    """A model as it was last run."""

    model: Model
    reads: list[str]
    frozen: list[Frozen]
    keeps_rows: bool
    """Whether it keeps rows from earlier runs, so that only dbt can update it."""


class Runner:
    """Runs the models of one invocation of dbt, from any of its threads."""

    def __init__(self, database: Database, project: Project) -> None:
        self._database = database
        self._project = project
        self._writer = Writer(database)
        self.built: dict[str, Built] = {}
        """The models that have run, by their `unique_id`."""

    def run(self, fields: Mapping[str, Any], sql: str, *, full_refresh: bool) -> AdapterResponse:
        """Runs the model that macros see as `fields`, and that dbt compiled to `sql`."""
        node = self._project.manifest.nodes[fields["unique_id"]]
        asked = self._project.asked_by(node)
        if is_microbatch(node):
            if node.unique_id in self.built:
                return AdapterResponse("done with the first batch")
            compiled, asked = self._project.compile(node)
            sql = compiled.compiled_code
        model = Model.of(fields, sql, self._database)
        stored = self._database.table(model.pond, model.table)
        if full_refresh or (stored and stored.view):
            stored = None

        changes = self._query_if_it_keeps_rows(node, fields, model, asked) if stored else None
        keeps_rows = changes is not None or (not model.is_view and model.name in self._database.reads(model.sql))
        if keeps_rows:
            written = self._keep(fields["config"], replace(model, sql=changes or model.sql), stored)
        else:
            written = self._writer.maintain(model, full_refresh=full_refresh)
            if stored and node.config.materialized == "incremental":
                self._warn_of_lost_rows(model, stored, written)
            # Its Jinja may ask about its own table, so only now can it show whether it will keep rows.
            elif not stored and self._will_keep_rows(node, fields, model):
                self._writer.store(replace(model, sql=f"FROM {model.relation}"), "kept")
                keeps_rows = True
        self.built[node.unique_id] = self._built(node, model, asked, keeps_rows)
        return written.response("kept by dbt" if keeps_rows else None)

    def recall(self, node: Any) -> Built | None:
        """What `run` would record for a model that an earlier invocation built. None if it has no table."""
        stored = self._database.table(node.schema, node.alias)
        if not stored:
            return None
        compiled, asked = self._project.compile(node)
        fields = compiled.to_dict(omit_none=True)
        model = Model.of(fields, compiled.compiled_code, self._database)
        model.pk = model.pk if stored.pk else []
        model.description, model.column_descriptions = stored.description, stored.column_descriptions
        keeps_rows = self._writer.keeps_rows(model) or self._query_if_it_keeps_rows(node, fields, model, asked)
        return self._built(node, model, asked, bool(keeps_rows))

    def _built(self, node: Any, model: Model, asked: list[Frozen], keeps_rows: bool) -> Built:
        return Built(model, self._database.reads(model.sql), self._project.frozen_in(node, asked), keeps_rows)

    def _will_keep_rows(self, node: Any, fields: Mapping[str, Any], model: Model) -> bool:
        """Whether the next run will keep rows of the table that this one has built afresh."""
        asked: list[Frozen] = []
        if not model.is_view and any(re.search(r"\{[{%][^}]*\bthis\b", text) for text in self._project.templates(node)):
            compiled, asked = self._project.compile(node)
            model = Model.of(fields, compiled.compiled_code, self._database)
        return self._query_if_it_keeps_rows(node, fields, model, asked) is not None

    def _query_if_it_keeps_rows(
        self, node: Any, fields: Mapping[str, Any], model: Model, asked: list[Frozen]
    ) -> str | None:
        """The query that dbt itself would run now, if the model's result depends on the rows that its table has."""
        if model.is_view:
            return None
        config = fields["config"]
        queries = [model.sql, *(value.query for value in asked if value.query)]
        reads_itself = any(model.name in self._database.reads(sql) for sql in queries)
        if config["materialized"] != "incremental":
            return model.sql if reads_itself else None
        wanted = settings(config).get("keep_rows")
        if wanted is False and not reads_itself:
            return None
        try:
            compiled, _ = self._project.compile(node, is_incremental=True)
        except DbtRuntimeError as error:
            raise DbtRuntimeError(
                f"cannot tell whether {model.name} keeps rows from earlier runs, because it fails to compile with "
                f"is_incremental() true. If it keeps none, give it {_HOW_TO_KEEP.replace('true', 'false')}\n{error}"
            ) from error
        sql = self._database.resolve(one_query(compiled.compiled_code))
        keeps = wanted or reads_itself or kept_rows.is_configured_to_keep(config)
        has_frozen_time = any(value.drifts for value in self._project.frozen_in(node, []) if not value.query)
        keeps = keeps or kept_rows.records_its_runs(sql, model.sql, has_frozen_time)
        return sql if keeps or kept_rows.takes_rows_from(sql, model.name) else None

    def _keep(self, config: Mapping[str, Any], model: Model, stored: TableInfo | None) -> Written:
        if stored and config["materialized"] == "incremental":
            columns = self._database.query(f"FROM (\n{model.sql}\n) LIMIT 0").columns
            model = replace(model, sql=kept_rows.next_state(model, config, list(stored.columns), columns))
        return self._writer.store(model, "kept")

    def _warn_of_lost_rows(self, model: Model, before: TableInfo, written: Written) -> None:
        """Says so if an incremental model has lost rows, since on another database it would have kept them."""
        lost, what = written.table.removed, "removed or changed"
        if lost and model.pk and before.pk:
            log = quote(model.pond, f"{model.table}__changelog")
            gone = f"SELECT 1 FROM {log} WHERE _duckstring_f = $1 GROUP BY {', '.join(map(quote, model.pk))}"
            count = f"SELECT count(*) AS lost FROM ({gone} HAVING sum(_duckstring_d) < 0)"
            lost, what = self._database.catchment.query(count, [written.run.stamp]).to_pylist()[0]["lost"], "removed"
        if lost := max(lost, before.rows - written.table.rows):
            logger.warning(
                f"{model.name}: {what} {lost} {'row' if lost == 1 else 'rows'} that its sources no longer give. "
                f"If it must keep such rows, undo this with `ripple-run restore {model.name} --to "
                f"{before.changed_at:%Y-%m-%dT%H:%M:%S.%fZ}`, and give it {_HOW_TO_KEEP}"
            )
