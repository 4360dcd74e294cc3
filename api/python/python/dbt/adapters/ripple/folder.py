"""Leaves a Pond folder for each schema, so that `ripple-run run` can keep the project fresh without dbt.

A run may select only some models, so the folders also hold the others as they were last run. `.built.json` remembers those.
"""

import hashlib
import json
import os
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dbt_common.exceptions import DbtRuntimeError

from ripple_engine import RippleError

from . import checks, pond_toml
from .__version__ import version
from .checks import FolderCheck, Placement
from .database import Database
from .file_sources import external_location
from .frozen import Frozen
from .model import Model, one_query
from .project import Project
from .runner import Built, Runner
from .writer import logger


class Folders:
    """The folders of one target, under `target/ripple/TARGET`."""

    def __init__(self, database: Database, project: Project, runner: Runner) -> None:
        self._database = database
        self._project = project
        self._runner = runner
        self._path = Path(project.config.project_target_path) / "ripple" / project.config.target_name
        self._state_file = self._path / ".built.json"

    def write(self) -> None:
        """Brings the folders up to date with this invocation, and says what they cannot follow."""
        owner = [version, self._database.catchment.root]
        state = json.loads(self._state_file.read_bytes()) if self._state_file.exists() else {}
        if state.get("owner") != owner:
            state = {"models": {}, "tests": {}}
        built = self._models(state["models"])
        models = [one for one in built.values() if not one.keeps_rows]
        tests = dict(self._tests(state["tests"])) if models else {}

        placement = Placement(models)
        placed = defaultdict(list)
        for one in models:
            for number, sql in enumerate(one.model.constraints):
                # The model's own run has stored it in this Pond.
                check = FolderCheck(one.model.constraint_name(number), sql, self._database.reads(sql))
                placed[one.model.pond.lower()].append(placement.place(check, one.model.pond.lower())[1])
        of_tests = (FolderCheck(**check) for test in tests.values() for check in test["checks"])
        for pond, check in map(placement.place, [*of_tests, *self._checks_of_frozen_values(models)]):
            placed[pond].append(check)

        left_to_dbt = [one.model.name for one in built.values() if one.keeps_rows]
        left_to_dbt += [f"{node.schema}.{node.alias}".lower() for node in self._project.nodes("snapshot")]
        from_files = (source for source in self._project.manifest.sources.values() if external_location(source))
        left_to_dbt += [f"{source.schema}.{source.identifier}".lower() for source in from_files]
        for pond, sources in placement.sources.items():
            own = [one for one in models if one.model.pond.lower() == pond]
            read = [name for name in left_to_dbt if any(name in one.reads for one in own)]
            self._write_pond(pond, own, pond_toml.render(own[0].model.pond, sources, own, placed[pond], read))
        for file in self._path.glob("*/pond.toml"):
            if file.parent.name not in placement.sources and file.read_bytes().startswith(pond_toml.HEADER.encode()):
                shutil.rmtree(file.parent)
        saved = {"owner": owner, "models": {name: asdict(one) for name, one in built.items()}, "tests": tests}
        _write_file(self._state_file, json.dumps(saved))
        # `ripple-run run` reads this for a Pond that has a `dbt_project`, and runs dbt every time unless it is empty.
        drifting = [one.model.name for one in models if any(value.drifts for value in one.frozen)]
        _write_file(self._path / ".left-to-dbt", "".join(f"{name}\n" for name in left_to_dbt + drifting))
        if models and self._runner.built:
            self._report(models, left_to_dbt, known=set(state["models"]))

    def _models(self, saved: dict[str, Any]) -> dict[str, Built]:
        """Each model of the project that has a table, as it was last run."""
        built = {}
        for node in self._project.nodes("model"):
            found = self._runner.built.get(node.unique_id)
            if not found and (fields := saved.get(node.unique_id)):
                frozen = [Frozen(**value) for value in fields["frozen"]]
                found = Built(Model(**fields["model"]), fields["reads"], frozen, fields["keeps_rows"])
            elif not found and node.config.materialized in ("table", "view", "incremental", "materialized_view"):
                try:
                    found = self._runner.recall(node) if node.language == "sql" else None
                except DbtRuntimeError as error:
                    logger.warning(f"the Pond folder lacks the model {node.name}, which does not compile: {error}")
            if found and self._database.table(found.model.pond, found.model.table):
                built[node.unique_id] = found
        return built

    def _tests(self, saved: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        """The checks of each test whose tables exist. A test is compiled again only if its SQL may have changed."""
        manifest, config = self._project.manifest, self._project.config
        variables = [config.vars.to_dict(), config.cli_vars, manifest.env_vars]
        names = set()
        for node in self._project.nodes("test"):
            parents = [manifest.nodes.get(name) or manifest.sources.get(name) for name in node.depends_on.nodes]
            stored = [parent for parent in parents if parent and not parent.is_ephemeral_model]
            tables = [self._database.table(parent.schema, parent.identifier) for parent in stored]
            if not all(tables):
                continue
            name = f"dbt:{node.unique_id if node.name in names else node.name}"
            names.add(node.name)
            shapes = [(table.pond, table.name, table.columns) for table in tables if table]
            arguments = getattr(node, "test_metadata", None)
            inputs = [name, self._project.templates(node), arguments, node.config, variables, shapes]
            fingerprint = hashlib.sha256(repr(inputs).encode()).hexdigest()
            test = saved.get(node.unique_id)
            if not test or test["fingerprint"] != fingerprint or test["drifts"]:
                try:
                    test = {"fingerprint": fingerprint, **self._compile_test(node, name)}
                except (DbtRuntimeError, RippleError) as error:
                    logger.warning(f"the Pond folder lacks the test {node.name}, which cannot run: {error}")
                    continue
            yield node.unique_id, test

    def _compile_test(self, node: Any, name: str) -> dict[str, Any]:
        compiled, asked = (node, self._project.asked_by(node)) if node.compiled else self._project.compile(node)
        sql = self._database.resolve(one_query(compiled.compiled_code))
        frozen = self._project.frozen_in(node, asked)
        comment = "\n".join(f"Frozen: {value.text}" for value in frozen)
        found = checks.of_test(name, node.config, sql, self._database.reads(sql))
        for check in found:
            self._try(check.sql)
        drifts = any(value.drifts for value in frozen)
        return {"checks": [asdict(replace(check, comment=comment)) for check in found], "drifts": drifts}

    def _checks_of_frozen_values(self, models: list[Built]) -> Iterator[FolderCheck]:
        for one in models:
            for number, sql in enumerate((value.check for value in one.frozen if value.check), 1):
                try:
                    self._try(sql)
                except RippleError as error:
                    logger.warning(f"no check can tell when a frozen result of {one.model.name} changes: {error}")
                    continue
                comment = f"It warns when {one.model.name} needs `dbt run`, because a frozen result has changed."
                yield FolderCheck(
                    f"dbt:{one.model.name}:frozen_value_{number}", sql, self._database.reads(sql), True, comment
                )

    def _try(self, sql: str) -> None:
        """Fails unless `sql` can run. A check that cannot would stop its whole Pond."""
        self._database.query(f"FROM (\n{sql}\n) LIMIT 0").to_arrow()

    def _write_pond(self, pond: str, models: list[Built], manifest: str) -> None:
        """Writes the files in an order that lets a watching `ripple-run` find each one that `pond.toml` names."""
        folder = self._path / pond
        files = {folder / pond_toml.sql_file(one): one.model.sql for one in models}
        for file, text in files.items():
            _write_file(file, text)
        _write_file(folder / "pond.toml", manifest)
        for file in set(folder.glob("models/*.sql")) - files.keys():
            file.unlink()

    def _report(self, models: list[Built], left_to_dbt: list[str], known: set[str]) -> None:
        """`known` are the models that earlier invocations ran."""
        path, root = (shlex.quote(_near(place)) for place in (str(self._path), self._database.catchment.root))
        logger.info(f"to keep these models fresh without dbt: ripple-run run {path}/* --root {root} --watch")
        for one in models:
            for value in one.frozen:
                if value.drifts:
                    logger.warning(f"until the next dbt run, {one.model.name} has frozen {value.text}")
        if steady := list(dict.fromkeys(value.text for one in models for value in one.frozen if not value.drifts)):
            more = f" and {len(steady) - 3} more" if len(steady) > 3 else ""
            logger.info(f"dbt froze {', '.join(steady[:3])}{more}; pond.toml lists them for each model")
        if left_to_dbt:
            logger.warning(f"only dbt updates these tables: {', '.join(left_to_dbt)}")
        nodes = self._project.manifest.nodes
        new = (name for name, one in self._runner.built.items() if name not in known and not one.keeps_rows)
        if incremental := sorted(nodes[name].name for name in new if nodes[name].config.materialized == "incremental"):
            logger.warning(
                f"these incremental models now follow their sources, and lose the rows that those lose: "
                f"{', '.join(incremental)}. To keep such rows, give a model meta={{'ripple': {{'keep_rows': true}}}}"
            )


def _near(place: str) -> str:
    """`place` from the current folder, if it is inside that."""
    return place.removeprefix(os.getcwd() + os.sep)


def _write_file(file: Path, text: str) -> None:
    """Replaces `file` in one step. One that would not change is left alone, so that a watch does not run for nothing."""
    content = text.encode()
    if not file.exists() or file.read_bytes() != content:
        file.parent.mkdir(parents=True, exist_ok=True)
        temporary = file.with_name(f".{file.name}.{os.getpid()}")
        temporary.write_bytes(content)
        temporary.replace(file)
