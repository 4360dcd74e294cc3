"""The methods that dbt and its macros call."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import cached_property
from multiprocessing.context import SpawnContext
from threading import Lock
from typing import Any

import agate
import pyarrow as pa
from dbt.adapters.base.impl import BaseAdapter, ConstraintSupport, FreshnessResponse
from dbt.adapters.base.meta import available
from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.capability import Capability, CapabilityDict, CapabilitySupport, Support
from dbt.adapters.contracts.connection import AdapterResponse
from dbt.adapters.contracts.relation import Policy, RelationType
from dbt.adapters.duckdb.column import DuckDBColumn
from dbt_common.clients.agate_helper import empty_table, table_from_data_flat
from dbt_common.contracts.constraints import ConstraintType
from dbt_common.exceptions import DbtRuntimeError

from ripple_engine import RippleError, TableInfo

from . import frozen, seeds, statements
from .connections import RippleConnectionManager
from .database import Database, as_dbt_errors, column_types, python_rows, table_type
from .file_sources import FileSources
from .folder import Folders
from .frozen import Frozen
from .model import Model, one_query
from .project import Compilations, Project
from .runner import Runner
from .sql_text import quote, split_statements
from .writer import Writer, logger

_CATALOG_COLUMNS = (
    *("table_database", "table_schema", "table_name", "table_type", "table_comment", "table_owner"),
    *("column_name", "column_index", "column_type", "column_comment"),
)


@dataclass(frozen=True, eq=False, repr=False)
class RippleRelation(BaseRelation):
    """A table's name. It is written without its database, so that compiled SQL also runs in `ripple-run query`."""

    include_policy: Policy = field(default_factory=lambda: Policy(database=False))
    require_alias: bool = False


class RippleAdapter(BaseAdapter):
    """Runs a dbt project on a Catchment."""

    ConnectionManager = RippleConnectionManager
    Relation = RippleRelation
    Column = DuckDBColumn
    CONSTRAINT_SUPPORT = dict.fromkeys(ConstraintType, ConstraintSupport.ENFORCED)
    _capabilities = CapabilityDict({Capability.TableLastModifiedMetadata: CapabilitySupport(Support.Full)})

    def __init__(self, config: Any, mp_context: SpawnContext) -> None:
        super().__init__(config, mp_context)
        self._compilations = Compilations()
        self._asked: dict[str, list[Frozen]] = {}
        # The columns of temporary tables, which dbt's unit tests make only to look at those.
        self._temporary: dict[str, list[tuple[str, str]]] = {}
        self._file_sources = FileSources()
        self._runner_lock = Lock()
        self._runner: Runner | None = None

    @cached_property
    def _database(self) -> Database:
        database: Database = self.config.credentials.open()
        return database

    @property
    def _project(self) -> Project:
        return Project(self.config, self.get_macro_resolver(), self._compilations, self._asked)

    # What the materializations call.

    @available.parse(lambda *_, **__: False)
    def is_incremental(self) -> bool:
        """False, except while a model is compiled a second time, to see whether it keeps rows."""
        return self._compilations.is_incremental

    @available.parse_none
    def check_hooks(self, hooks: Iterable[Mapping[str, Any]]) -> None:
        """Refuses the hooks that plainly write."""
        for hook in hooks:
            statements.check_hook(hook["sql"])

    @available.parse_none
    def run_model(self, node: Mapping[str, Any], sql: str, full_refresh: bool) -> AdapterResponse:
        """Brings a model's table or view up to date."""
        with as_dbt_errors():
            return self._model_runner().run(node, sql, full_refresh=bool(full_refresh))

    @available.parse_none
    def run_seed(self, node: Mapping[str, Any], table: agate.Table) -> AdapterResponse:
        """Makes the rows of a seed the new state of its table. Only their difference is logged."""
        inferred = {name: self.convert_agate_type(table, at) for at, name in enumerate(table.column_names)}
        types = inferred | node["config"].get("column_types", {})
        with as_dbt_errors():
            self._model_runner()
            written = Writer(self._database).store(
                _table_of(node, ""), "seed", lambda pond: seeds.typed_rows(pond, table, types)
            )
        return replace(written.response("seed"), rows_affected=written.table.rows)

    @available.parse_none
    def run_snapshot(self, node: Mapping[str, Any], sql: str) -> AdapterResponse:
        """Makes the result of `sql` the new state of a snapshot's table."""
        with as_dbt_errors():
            self._model_runner()
            model = _table_of(node, self._database.resolve(sql))
            return Writer(self._database).store(model, "snapshot").response("snapshot")

    def _model_runner(self) -> Runner:
        with self._runner_lock:
            if self._runner is None:
                self._project.check_databases()
                self._runner = Runner(self._database, self._project)
            return self._runner

    # The course of an invocation.

    @contextmanager
    def connection_named(self, name: str, *args: Any, **kwargs: Any) -> Iterator[None]:
        """dbt names a connection after the node that it is about to compile and run."""
        self._asked[name] = []
        with super().connection_named(name, *args, **kwargs), self._compilations.noting(self._asked[name]):
            for source in self._project.sources_of(name):
                with as_dbt_errors():
                    self._file_sources.load(self._database, source)
            yield

    def pre_model_hook(self, config: Mapping[str, Any]) -> None:
        """The node is compiled, so nothing that the database says from now on is frozen in its SQL."""
        self._compilations.asked = None

    def cleanup_connections(self) -> None:
        """Leaves the Pond folders, since dbt calls this when all nodes have run."""
        runner, self._runner = self._runner, None
        args = getattr(self.config, "args", None)
        # Those flags make dbt compile SQL that reads only some of the rows.
        if runner and not getattr(args, "EMPTY", False) and not getattr(args, "sample", None):
            try:
                with self.connection_named("pond_folders"):
                    Folders(self._database, self._project, runner).write()
            except (OSError, RippleError, DbtRuntimeError) as error:
                logger.error(f"the models have run, but their Pond folders could not be written: {error}")
        super().cleanup_connections()

    def _note(self, value: Frozen) -> None:
        if self._compilations.asked is not None and self._is_compiling_node():
            self._compilations.asked.append(value)

    # Statements.

    @available.parse(lambda *_, **__: ("", empty_table()))
    def execute(
        self, sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None
    ) -> tuple[AdapterResponse, agate.Table]:
        """Runs the statements in `sql`, and gives the rows of the last query. None runs if one is refused."""
        logger.debug("On {}: {}", self.nice_connection_name(), sql)
        rows = None
        with as_dbt_errors():
            for statement in [statements.parse(text) for text in split_statements(sql)]:
                if isinstance(statement, statements.Define):
                    self._define(statement)
                elif statement:
                    rows = self._query(statement, limit)
        if rows is None or not fetch:
            return AdapterResponse("OK"), empty_table()
        named = [dict(zip(rows.column_names, row, strict=True)) for row in python_rows(rows)]
        return AdapterResponse("OK", rows_affected=len(rows)), table_from_data_flat(named, rows.column_names)

    def _query(self, sql: str, limit: int | None) -> pa.Table:
        rows = self._database.query(sql).to_arrow()
        if self._compilations.asked is not None and self._is_compiling_node():
            if len(rows) == 0 and sql.split()[-4:] == ["where", "false", "limit", "0"]:
                self._note(Frozen("the columns of a query"))
            else:
                self._note(frozen.of_query(self._database.resolve(sql), rows))
        return rows[:limit] if limit and limit > 0 else rows

    def _is_compiling_node(self) -> bool:
        """Whether the Jinja of a model or test is running, and not its materialization or `dbt show`."""
        manifest: Any = self.get_macro_resolver()
        name = self.nice_connection_name()
        node = getattr(manifest, "nodes", {}).get(name)
        return self._compilations.asked is not self._asked.get(name) or bool(node and not node.compiled)

    def _define(self, statement: statements.Define) -> None:
        kind, pond, table, query = statement
        model = Model(pond, table, self._database.resolve(query), is_view=kind == "view")
        if kind == "temporary":
            self._temporary[model.name] = column_types(self._database.query(query).schema)
        elif kind == "rows":
            Writer(self._database).store(model, "seed")
        else:
            Writer(self._database).maintain(model)

    @available.parse_list
    def get_column_schema_from_query(self, sql: str) -> list[Any]:
        """The columns of a query, with each field of a struct as a column."""
        self._note(Frozen("the columns of a query"))
        with as_dbt_errors():
            schema = self._database.query(f"FROM (\n{one_query(sql)}\n) LIMIT 0").schema
        return [flat for column in column_types(schema) for flat in DuckDBColumn(*column).flatten()]

    def validate_sql(self, sql: str) -> AdapterResponse:
        """Fails unless `sql` is a query that can run."""
        self.get_column_schema_from_query(sql)
        return AdapterResponse("OK")

    def update_column_sql(self, dst_name: str, dst_column: str, clause: str, where_clause: str | None = None) -> str:
        """A statement that changes one column of a seed."""
        value = f"CASE WHEN {where_clause or 'true'} THEN {clause} ELSE {dst_column} END"
        return f"RIPPLE ROWS {dst_name} AS SELECT * REPLACE ({value} AS {dst_column}) FROM {dst_name}"

    def run_sql_for_tests(self, sql: str, fetch: str | None, conn: object) -> Any:
        """Runs `sql` for dbt's test suite."""
        rows = [tuple(row) for row in self.execute(sql, fetch=True)[1]]
        return {"one": next(iter(rows), None), "all": rows}.get(fetch or "")

    # Tables. Looking one up is cheap, so dbt's cache is not used.

    def _table(self, schema: str | None, identifier: str | None) -> TableInfo | None:
        with as_dbt_errors():
            return self._database.table(*(part and part.strip('"') for part in (schema, identifier)))

    def _tables(self, schema: str | None) -> list[TableInfo]:
        with as_dbt_errors():
            return self._database.tables((schema or "").strip('"'))

    def _relation(self, database: str | None, table: TableInfo) -> BaseRelation:
        kind = RelationType.View if table.view else RelationType.Table
        return self.Relation.create(database or self._database.name, table.pond, table.name, kind)

    def debug_query(self) -> None:
        """Reads the Catchment, for `dbt debug`."""
        self.list_schemas(self._database.name)
        super().debug_query()

    def set_relations_cache(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing."""

    @available.parse_list
    def list_schemas(self, database: str) -> list[str]:
        """The Ponds."""
        with as_dbt_errors():
            return self._database.catchment.ponds()

    @available.parse_list
    def list_relations_without_caching(self, schema_relation: BaseRelation) -> list[BaseRelation]:
        """The tables and views of one Pond."""
        return list(self.list_relations(schema_relation.database, schema_relation.schema or ""))

    @available.parse_list
    def list_relations(self, database: str | None, schema: str) -> list[BaseRelation]:
        """The tables and views of one Pond."""
        self._note(Frozen(f"which tables {schema} has"))
        return [self._relation(database, table) for table in self._tables(schema)]

    @available.parse_none
    def get_relation(self, database: str, schema: str, identifier: str) -> BaseRelation | None:
        """The table or view of this name, in any letter case."""
        table = self._table(schema, identifier)
        self._note(Frozen(f"that {schema}.{identifier} {'exists' if table else 'does not exist'}", drifts=not table))
        return self._relation(database, table) if table else None

    @available.parse_list
    def get_columns_in_relation(self, relation: BaseRelation) -> list[Any]:
        """The columns of a table or view. It has none if it does not exist."""
        name = f"{relation.schema}.{relation.identifier}".lower()
        self._note(Frozen(f"the columns of {name}"))
        table = self._table(relation.schema, relation.identifier)
        return [DuckDBColumn(*column) for column in (table.columns.items() if table else self._temporary.get(name, []))]

    @available.parse_none
    def create_schema(self, relation: BaseRelation) -> None:
        """Does nothing, since a Pond exists as soon as it has a table."""

    @available.parse_none
    def drop_schema(self, relation: BaseRelation) -> None:
        """Drops every table and view of a Pond."""
        with as_dbt_errors():
            Writer(self._database).drop(str(relation.schema), [table.name for table in self._tables(relation.schema)])

    @available.parse_none
    def drop_relation(self, relation: BaseRelation) -> None:
        """Drops a table or view, if it exists."""
        is_temporary = self._temporary.pop(f"{relation.schema}.{relation.identifier}".lower(), None)
        if not is_temporary and (table := self._table(relation.schema, relation.identifier)):
            with as_dbt_errors():
                Writer(self._database).drop(table.pond, [table.name])

    @available.parse_none
    def truncate_relation(self, relation: BaseRelation) -> None:
        """Is refused."""
        raise DbtRuntimeError(f"Ripple cannot truncate {relation} from a macro; a model's query decides its rows")

    @available.parse_none
    def rename_relation(self, from_relation: BaseRelation, to_relation: BaseRelation) -> None:
        """Is refused."""
        raise DbtRuntimeError(
            f"Ripple cannot rename {from_relation} from a macro. If a custom materialization does this, use `table`"
        )

    def expand_column_types(self, goal: BaseRelation, current: BaseRelation) -> None:
        """Does nothing, since text has no length here."""

    def get_catalog(
        self, relation_configs: Iterable[Any], used_schemas: frozenset[tuple[str, str]]
    ) -> tuple[agate.Table, list[Exception]]:
        """A row for each column of each table in `used_schemas`, for `dbt docs generate`."""
        rows = [
            (database, table.pond, table.name, table_type(table), table.description, None)
            + (name, position, kind, table.column_descriptions.get(name))
            for database, schema in used_schemas
            for table in self._tables(schema)
            for position, (name, kind) in enumerate(table.columns.items(), 1)
        ]
        types = [
            agate.Number() if name == "column_index" else agate.Text(cast_nulls=False) for name in _CATALOG_COLUMNS
        ]
        return agate.Table(rows, _CATALOG_COLUMNS, types), []

    def calculate_freshness_from_metadata(
        self, source: BaseRelation, macro_resolver: object = None
    ) -> tuple[AdapterResponse, FreshnessResponse]:
        """The age of the last change to a source that has no `loaded_at_field`."""
        table = self._table(source.schema, source.identifier)
        if not table or table.view:
            raise DbtRuntimeError(f"{source} is not a stored table; load it, or give its source a `loaded_at_field`")
        return AdapterResponse("OK"), self._create_freshness_response(table.changed_at, datetime.now(timezone.utc))

    # The dialect.

    @classmethod
    def date_function(cls) -> str:
        """The SQL for the time."""
        return "now()"

    @classmethod
    def is_cancelable(cls) -> bool:
        """Whether dbt can stop a running statement."""
        return False

    @available
    @classmethod
    def quote(cls, identifier: str) -> str:
        """A name as SQL."""
        return quote(str(identifier))

    def valid_incremental_strategies(self) -> list[str]:
        """All of dbt's, since a maintained output needs none."""
        return ["append", "delete+insert", "merge", "insert_overwrite", "microbatch"]

    @classmethod
    def convert_number_type(cls, agate_table: agate.Table, col_idx: int) -> str:
        """The type of a seed's column of numbers."""
        return seeds.number_type(agate_table, col_idx)

    convert_text_type = classmethod(lambda *_: "text")  # type: ignore[assignment]
    convert_boolean_type = classmethod(lambda *_: "boolean")  # type: ignore[assignment]
    convert_datetime_type = classmethod(lambda *_: "timestamp")  # type: ignore[assignment]
    convert_date_type = classmethod(lambda *_: "date")  # type: ignore[assignment]
    convert_time_type = classmethod(lambda *_: "time")  # type: ignore[assignment]


def _table_of(node: Mapping[str, Any], sql: str) -> Model:
    """The table of a seed or a snapshot."""
    model = Model(node["schema"], node["alias"], sql)
    model.describe_as(node)
    return model
