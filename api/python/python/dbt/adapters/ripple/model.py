"""A compiled dbt model, in the engine's terms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from dbt_common.exceptions import DbtRuntimeError

from .database import Database
from .sql_text import quote, split_statements, tokenize

# The keys under `meta: ripple:` that are options of the written table.
_TABLE_OPTIONS = ("retain_t", "retain_n", "cluster_by", "ivm")


@dataclass
class Model:
    """What `dbt run` gives to the engine for one model, and what the Pond folder repeats."""

    pond: str
    table: str
    sql: str
    is_view: bool = False
    pk: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    description: str | None = None
    column_descriptions: dict[str, str] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)
    """For each constraint of its contract, the query of the rows that break it."""

    @staticmethod
    def of(node: Mapping[str, Any], sql: str, database: Database) -> "Model":
        """The model whose node, as macros see it, compiled to `sql`."""
        config = node["config"]
        model = Model(node["schema"], node["alias"], database.resolve(one_query(sql)))
        model.is_view = config["materialized"] == "view"
        if not model.is_view:
            model.pk = _key_columns(unique_key(config))
            model.options = {key: value for key, value in settings(config).items() if key in _TABLE_OPTIONS}
        if config.get("contract", {}).get("enforced") and not model.is_view:
            # A contract also fixes the order of the columns.
            model.sql = f"SELECT {', '.join(map(_column_name, node['columns'].values()))} FROM (\n{model.sql}\n)"
            model.constraints = [database.resolve(sql) for sql in _constraints(node, model.relation)]
        model.describe_as(node)
        return model

    def describe_as(self, node: Mapping[str, Any]) -> None:
        """Takes the descriptions of `node` that `persist_docs` asks for."""
        persist = node["config"].get("persist_docs") or {}
        if persist.get("relation"):
            self.description = node["description"] or None
        if persist.get("columns"):
            described = (column for column in node["columns"].values() if column["description"])
            self.column_descriptions = {column["name"]: column["description"] for column in described}

    @property
    def name(self) -> str:
        """`pond.table`, in lower case."""
        return f"{self.pond}.{self.table}".lower()

    @property
    def relation(self) -> str:
        """Its name as SQL."""
        return quote(self.pond, self.table)

    def constraint_name(self, number: int) -> str:
        """The name of the check of one of its `constraints`."""
        return f"dbt:{self.table.lower()}:constraint_{number + 1}"


def one_query(sql: str) -> str:
    """`sql` without a final semicolon, so that it can be a subquery."""
    statements = split_statements(sql)
    if len(statements) != 1:
        raise DbtRuntimeError(f"a model or a test must be one query, and this one has {len(statements)} statements")
    # The blank lines stay, so that an error gives the line of the file that dbt compiled.
    return "\n" * sql[: sql.index(statements[0])].count("\n") + statements[0] + "\n"


def settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a model says under `meta: ripple:`."""
    given = (config.get("meta") or {}).get("ripple", {})
    known = (*_TABLE_OPTIONS, "keep_rows")
    if not isinstance(given, dict) or not set(given) <= set(known):
        raise DbtRuntimeError(
            f"`meta.ripple` is {given!r}, but it must be a mapping with keys among {', '.join(known)}"
        )
    if not isinstance(given.get("keep_rows", False), bool):
        raise DbtRuntimeError(f"`meta.ripple.keep_rows` is {given['keep_rows']!r}, but it must be true or false")
    return given


def unique_key(config: Mapping[str, Any]) -> list[str]:
    """The SQL expressions of a model's `unique_key`."""
    key = config.get("unique_key") or []
    if not isinstance(key, str):
        return list(key)
    return [key] if "(" in key or "'" in key else key.split(",")


def _key_columns(key: list[str]) -> list[str]:
    """The columns of `key`, or none if a part of it is not a column's name."""
    parts = [tokenize(part) for part in key]
    names = [tokens[0].name for tokens in parts if len(tokens) == 1 and tokens[0].name]
    return names if len(names) == len(parts) else []


def _column_name(column: Mapping[str, Any]) -> str:
    return quote(column["name"]) if column.get("quote") else str(column["name"])


def _constraints(node: Mapping[str, Any], relation: str) -> Iterator[str]:
    """The queries of the rows that break the constraints of `node`."""
    of_columns = (
        {**constraint, "columns": [_column_name(column)]}
        for column in node["columns"].values()
        for constraint in column.get("constraints", [])
    )
    for constraint in [*of_columns, *node.get("constraints", [])]:
        kind, columns, expression = constraint["type"], constraint.get("columns", []), constraint.get("expression")
        key = ", ".join(columns)
        complete = " AND ".join(f"{column} IS NOT NULL" for column in columns)
        if kind in ("not_null", "primary_key"):
            yield f"FROM {relation} WHERE NOT ({complete})"
        if kind in ("unique", "primary_key"):
            yield f"SELECT {key}, count(*) AS copies FROM {relation} WHERE {complete} GROUP BY ALL HAVING count(*) > 1"
        if kind == "check" and expression:
            yield f"FROM {relation} WHERE NOT ({expression})"
        if kind == "foreign_key":
            parent, _, listed = (expression or "").partition("(")
            parent_key = constraint.get("to_columns") or (listed.rstrip(") ").split(",") if listed else columns)
            pairs = " AND ".join(f"c.{own} = p.{other}" for own, other in zip(columns, parent_key, strict=False))
            children = f"(SELECT {key} FROM {relation} WHERE {complete})"
            yield f"FROM {children} AS c ANTI JOIN {constraint.get('to') or parent} AS p ON {pairs}"
        if kind == "custom":
            raise DbtRuntimeError(f"Ripple cannot enforce the custom constraint `{expression}`; make it a `check`")
