"""Sources that dbt-duckdb reads from files, by `external_location`. Here the files are loaded into the source's table."""

from string import Template
from threading import Lock
from typing import Any

from dbt_common.exceptions import DbtRuntimeError

from .database import Database
from .sql_text import tokenize

_READERS = {f"read_{kind}{auto}" for kind in ("csv", "json", "ndjson", "parquet") for auto in ("", "_auto")}


class FileSources:
    """Loads each such source at most once in an invocation, when a node first needs it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._loaded: set[str] = set()

    def load(self, database: Database, source: Any) -> None:
        """Makes the files of `source`, if it has any, the new state of its table. Only their difference is logged."""
        location = external_location(source)
        if location is None:
            return
        with self._lock:
            if source.unique_id not in self._loaded:
                database.catchment.load(f"{source.schema}.{source.identifier}", _path(source, location), mode="merge")
                self._loaded.add(source.unique_id)


def external_location(source: Any) -> str | None:
    """The `external_location` of `source`, with its placeholders filled in."""
    meta = {**source.source_meta, **source.meta, **(source.config.meta or {}), **source.config._extra}
    if "external_location" not in meta:
        return None
    text = str(meta["external_location"])
    values = {**meta, "name": source.name, "identifier": source.identifier, "schema": source.schema}
    try:
        if meta.get("formatter") == "template":
            return Template(text).substitute(values)
        return text % values if meta.get("formatter") == "oldstyle" else text.format_map(values)
    except (KeyError, ValueError) as error:
        raise DbtRuntimeError(f"cannot fill in the external_location of the source {source.name}: {error!r}") from error


def _path(source: Any, location: str) -> str:
    """The path in `data/x.csv`, `'data/x.csv'` or `read_csv('data/x.csv')`."""
    if "(" not in location and not location.startswith("'"):
        return location
    tokens = tokenize(location)
    if len(tokens) == 4 and tokens[0].keyword in _READERS:
        tokens = tokens[2:3]
    if len(tokens) == 1 and tokens[0].text.startswith("'"):
        return tokens[0].text[1:-1].replace("''", "'")
    raise DbtRuntimeError(
        f"Ripple cannot read the external_location of the source {source.name}, which is more than a path. Remove it, "
        f"and load the files with `ripple-run load {source.schema}.{source.identifier}`"
    )
