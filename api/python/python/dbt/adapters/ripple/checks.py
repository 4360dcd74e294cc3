"""Turns dbt's tests into checks, and chooses the Pond that evaluates each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .runner import Built


@dataclass(frozen=True)
class FolderCheck:
    """An entry under `[checks]`."""

    name: str
    sql: str
    reads: list[str]
    only_warns: bool = False
    comment: str | None = None


def of_test(name: str, config: Any, sql: str, reads: list[str]) -> list[FolderCheck]:
    """The checks that fail and warn when a test with this configuration would."""
    if config.limit is not None:
        sql = f"FROM (\n{sql}\n) LIMIT {config.limit}"

    def check(name: str, condition: str, only_warns: bool) -> FolderCheck:
        if config.fail_calc == "count(*)" and condition.replace(" ", "") in ("!=0", "<>0", ">0"):
            return FolderCheck(name, sql, reads, only_warns)
        counted = f"FROM (SELECT {config.fail_calc} AS failures FROM (\n{sql}\n)) WHERE failures {condition}"
        return FolderCheck(name, counted, reads, only_warns)

    if config.severity.lower() == "warn":
        return [check(name, config.warn_if, True)]
    warning = [check(f"{name}:warn", config.warn_if, True)] if config.warn_if != config.error_if else []
    return [check(name, config.error_if, False), *warning]


class Placement:
    """The order in which `ripple-run run` takes the Ponds and their models.

    A check must see all of its tables up to date. Otherwise it could fail on good data, and then hold back for ever the
    commit that the other table waits for.
    """

    def __init__(self, models: Iterable[Built]) -> None:
        self._models: Mapping[str, Built] = {built.model.name: built for built in models}
        self.sources: dict[str, set[str]] = {_pond_of(name): set() for name in sorted(self._models)}
        """For each Pond, the others that its models and checks read."""
        for name, built in self._models.items():
            self._add_sources(_pond_of(name), built.reads)
        self._passes: dict[str, int] = {}

    def place(self, check: FolderCheck, pond: str | None = None) -> tuple[str, FolderCheck]:
        """The Pond for `check`, which unless it is given is the last to run among those that the check reads."""
        tables = self._through_views(check.reads)
        ponds = sorted({_pond_of(name) for name in tables} & self.sources.keys())
        if not ponds:
            # It tests a source or a seed, so it guards the first Pond that reads that.
            readers = {_pond_of(name) for name, built in self._models.items() if tables & set(built.reads)}
            ponds = [min(sorted(readers or self.sources), key=lambda pond: len(self._upstream(pond)))]
        passes = {name: self._pass_of(name) for name in tables & self._models.keys()}

        def lateness(pond: str) -> tuple[int, int]:
            return len(self._upstream(pond)), max(
                (at for name, at in passes.items() if _pond_of(name) == pond), default=0
            )

        pond = pond or max(ponds, key=lateness)
        self._add_sources(pond, check.reads)
        first = min((at for name, at in passes.items() if _pond_of(name) == pond), default=0)
        stored = [name for name in tables if name not in self._models or not self._models[name].model.is_view]
        in_cycle = (name for name in stored if name in passes and self._is_one_cycle(pond, _pond_of(name)))
        if len(stored) > 1 and any(passes[name] + (_pond_of(name) != pond) > first for name in in_cycle):
            comment = "It only warns, because these Ponds read each other, and its tables commit at different times."
            return pond, replace(check, only_warns=True, comment=comment)
        return pond, check

    def _add_sources(self, pond: str, reads: Iterable[str]) -> None:
        self.sources[pond] |= set(map(_pond_of, reads)) - {pond}

    def _through_views(self, reads: list[str]) -> set[str]:
        found = list(reads)
        for name in found:
            if name in self._models and self._models[name].model.is_view:
                found += set(self._models[name].reads) - set(found)
        return set(found)

    def _upstream(self, pond: str) -> set[str]:
        """`pond`, and all that it reads, directly or not."""
        found = [pond]
        for name in found:
            found += self.sources.get(name, set()) - set(found)
        return set(found)

    def _is_one_cycle(self, pond: str, other: str) -> bool:
        return other in self._upstream(pond) and pond in self._upstream(other)

    def _pass_of(self, name: str) -> int:
        """Which pass over Ponds that read each other runs the model. `api/src/project/schedule.rs` has the same rule."""
        if name not in self._passes:
            self._passes[name] = 0
            pond = _pond_of(name)
            parents = (read for read in self._models[name].reads if read in self._models)
            waits_for = [parent for parent in parents if self._is_one_cycle(pond, _pond_of(parent))]
            self._passes[name] = max((self._pass_of(one) + (_pond_of(one) != pond) for one in waits_for), default=0)
        return self._passes[name]


def _pond_of(table: str) -> str:
    return table.partition(".")[0]
