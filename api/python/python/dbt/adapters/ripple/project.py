"""The dbt project as the adapter needs it: compiling a node again, and what each compilation asked of the database."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from datetime import datetime, timezone
from typing import Any

from dbt_common.exceptions import DbtRuntimeError

from . import frozen
from .frozen import Frozen

# The macros of dbt and its adapters, which freeze nothing but by their queries.
_BUILT_IN = ("dbt", "dbt_duckdb", "dbt_ripple")


class Compilations(threading.local):
    """What this thread is compiling."""

    is_incremental = False
    """The value of `is_incremental()`."""
    asked: list[Frozen] | None = None
    """Where to note the answers that the database gives."""

    @contextmanager
    def noting(self, asked: list[Frozen] | None, *, is_incremental: bool = False) -> Iterator[None]:
        """Sets both values for a time."""
        before = (self.asked, self.is_incremental)
        self.asked, self.is_incremental = asked, is_incremental
        try:
            yield
        finally:
            self.asked, self.is_incremental = before


class Project:
    """dbt's manifest and configuration. dbt-core has no public types for them."""

    def __init__(self, config: Any, manifest: Any, compilations: Compilations, asked: dict[str, list[Frozen]]) -> None:
        """`asked` has, for each node that dbt has compiled, what the database told it."""
        self.config = config
        self.manifest = manifest
        self._compilations = compilations
        self._asked = asked

    def nodes(self, resource_type: str) -> list[Any]:
        """The enabled nodes of one type, in a fixed order."""
        nodes = (node for _, node in sorted(self.manifest.nodes.items()))
        return [node for node in nodes if node.resource_type == resource_type and node.config.enabled]

    def sources_of(self, unique_id: str) -> list[Any]:
        """The sources that a node reads, or the source itself. Any other name has none."""
        sources, nodes = (getattr(self.manifest, kind, {}) for kind in ("sources", "nodes"))
        parts = self._with_ephemerals(nodes[unique_id]) if unique_id in nodes else []
        names = [unique_id, *(name for part in parts for name in part.depends_on_nodes)]
        return [sources[name] for name in names if name in sources]

    def compile(self, node: Any, *, is_incremental: bool = False) -> tuple[Any, list[Frozen]]:
        """A compiled copy of `node`, and what the database told it. A `microbatch` model is compiled as one endless batch."""
        # dbt-core imports its adapters, so it cannot be imported with this module.
        from dbt.compilation import Compiler
        from dbt.contracts.graph.nodes import BatchContext
        from dbt.materializations.incremental.microbatch import MicrobatchBuilder

        copy = deepcopy(node)
        if node.compiled and node.resource_type == "model":
            # dbt has replaced the `ref` in each foreign key, and cannot do that twice.
            for holder in (copy, *copy.columns.values()):
                holder.constraints = []
        copy.compiled, copy.extra_ctes, copy.extra_ctes_injected = False, [], False
        if is_microbatch(node):
            start = MicrobatchBuilder.truncate_timestamp(node.config.begin, node.config.batch_size)
            copy.batch = BatchContext("all", start, datetime(9999, 1, 1, tzinfo=timezone.utc))
        asked: list[Frozen] = []
        with self._compilations.noting(asked, is_incremental=is_incremental):
            return Compiler(self.config).compile_node(copy, self.manifest, write=False), asked

    def asked_by(self, node: Any) -> list[Frozen]:
        """What the database told `node` when dbt compiled it."""
        return self._asked.get(node.unique_id, [])

    def templates(self, node: Any) -> list[str]:
        """The Jinja that goes into the SQL of `node`: its own, and that of its macros and ephemeral models."""
        nodes = self._with_ephemerals(node)
        waiting = [name for part in nodes for name in part.depends_on.macros]
        macros = {}
        while waiting:
            macro = self.manifest.macros.get(waiting.pop())
            if macro and macro.unique_id not in macros and macro.package_name not in _BUILT_IN:
                macros[macro.unique_id] = macro.macro_sql
                waiting += macro.depends_on.macros
        return [*(part.raw_code for part in nodes), *(macros[name] for name in sorted(macros))]

    def frozen_in(self, node: Any, asked: list[Frozen]) -> list[Frozen]:
        """All that is frozen in the SQL of `node`, whose own compilation was told `asked`."""
        inherited = [value for part in self._with_ephemerals(node)[1:] for value in self.asked_by(part)]
        templates = self.templates(node)
        if metadata := getattr(node, "test_metadata", None):
            templates.append(str(metadata.kwargs))
        return list(dict.fromkeys([*asked, *inherited, *frozen.in_template("\n".join(templates))]))

    def check_databases(self) -> None:
        """Refuses two tables whose names differ only in their database, since both would be one table here."""
        databases = defaultdict(set)
        stored = (node for node in self.manifest.nodes.values() if node.is_relational and not node.is_ephemeral_model)
        for node in (*stored, *self.manifest.sources.values()):
            # Projects often load their sources as seeds, under the name that the database had elsewhere.
            if node.database and node.resource_type != "seed":
                databases[f"{node.schema}.{node.identifier}".lower()].add(node.database.lower())
        for name, found in databases.items():
            if len(found) > 1:
                raise DbtRuntimeError(
                    f"the project has {name} in the databases {' and '.join(sorted(found))}, but a Catchment is one "
                    "database; give them different schemas. If they are one table, set `database` in the profile"
                )

    def _with_ephemerals(self, node: Any) -> list[Any]:
        found = [node]
        for part in found:
            parents = (self.manifest.nodes.get(name) for name in part.depends_on_nodes)
            found += [parent for parent in parents if parent and parent.is_ephemeral_model and parent not in found]
        return found


def is_microbatch(node: Any) -> bool:
    """Whether dbt runs `node` once for each period of time."""
    config = node.config
    return bool(config.materialized == "incremental" and config.incremental_strategy == "microbatch")
