"""Models that keep rows from earlier runs. No query of today's sources gives those rows, so they follow dbt's own rules."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dbt_common.exceptions import DbtRuntimeError

from .model import Model, unique_key
from .sql_text import Token, dotted_names, quote, tokenize

_CONDITIONS = {"where", "having", "on", "qualify"}
_CLAUSES = _CONDITIONS | {"select", "from", "join", "group", "order", "union", "intersect", "except"}
_CLOCK = re.compile(r"\b(current_date|current_timestamp|localtimestamp)\b|\b(now|today|get_current_timestamp) \(")
_TODAY_AS_COLUMN = re.compile(r"(\bselect|,) (current_date( \( \))?|today \( \)|now \( \) : : date)( : : date)? as\b")


def is_configured_to_keep(config: Mapping[str, Any]) -> bool:
    """Whether the configuration of an incremental model shows that its earlier rows cannot be computed again."""
    strategy = config.get("incremental_strategy")
    keeps_columns = strategy == "merge" and bool(
        config.get("merge_update_columns") or config.get("merge_exclude_columns")
    )
    return keeps_columns or (config.get("full_refresh") is False and strategy != "microbatch")


def records_its_runs(sql: str, first_sql: str, has_frozen_time: bool) -> bool:
    """Whether an incremental model stamps its rows with the time, so that each run adds to a history.

    `sql` is its query with `is_incremental()` true, and `first_sql` the one with it false. If they are the same, keeping
    rows is all that the model is incremental for.
    """
    words, first_words = (
        " ".join("'" if token.kind == "text" else token.keyword for token in tokenize(text))
        for text in (sql, first_sql)
    )
    reads_time = has_frozen_time or bool(_CLOCK.search(words))
    return bool(_TODAY_AS_COLUMN.search(words)) or (reads_time and words == first_words)


def takes_rows_from(sql: str, table: str) -> bool:
    """Whether rows of `table` can reach the result of `sql`.

    They cannot where `table` only tells which rows are new, as in `WHERE at > (SELECT max(at) FROM table)`.
    """
    tokens = tokenize(sql)
    uses = (first for parts, first in dotted_names(tokens) if ".".join(parts) == table)
    return not all(_is_in_condition(tokens, at) or _is_watermark(tokens, at) for at in uses)


def _enclosing(tokens: Sequence[Token], at: int) -> list[tuple[int, str]]:
    """For the whole query and each bracket around the token `at`, outermost first, where it starts and its clause there."""
    levels = [(0, "")]
    for position, token in enumerate(tokens[:at]):
        if token.text == "(":
            levels.append((position + 1, ""))
        elif token.text == ")" and len(levels) > 1:
            levels.pop()
        elif token.keyword in _CLAUSES:
            levels[-1] = (levels[-1][0], token.keyword)
    return levels


def _is_in_condition(tokens: Sequence[Token], at: int) -> bool:
    return any(clause in _CONDITIONS for _, clause in _enclosing(tokens, at)[:-1])


def _is_watermark(tokens: Sequence[Token], at: int) -> bool:
    """Whether the table at `at` is read by a subquery that has a `max`, and gives one row."""
    depth = 0
    # Its words outside any further brackets, and all words of its select list.
    own: set[str] = set()
    words: set[str] = set()
    for token in tokens[_enclosing(tokens, at)[-1][0] :]:
        depth += (token.text == "(") - (token.text == ")")
        if depth < 0:
            return "max" in words and "over" not in words and not own & {"group", "union", "join"}
        if depth > 0 and token.keyword == "select" and "from" not in own:
            # The `max` may be that of a subquery in the select list.
            break
        if "from" not in own:
            words.add(token.keyword)
        if depth == 0:
            own.add(token.keyword)
    return False


def next_state(model: Model, config: Mapping[str, Any], old: Sequence[str], new: Sequence[str]) -> str:
    """The query of an incremental model's rows after this run, when its query gives only the new and changed ones.

    `old` are the columns of its table, and `new` are those of its query.
    """
    strategy = config.get("incremental_strategy") or "default"
    if strategy not in ("default", "append", "merge", "delete+insert"):
        raise DbtRuntimeError(
            f"{model.name} keeps rows from earlier runs, which Ripple cannot do with the strategy `{strategy}`; "
            "use `append`, `merge` or `delete+insert`"
        )
    on_change = config.get("on_schema_change") or "ignore"
    if on_change == "fail" and set(map(str.lower, old)) != set(map(str.lower, new)):
        raise DbtRuntimeError(f"the columns of {model.name} have changed, and its on_schema_change is `fail`")
    columns = ", ".join(map(quote, {"ignore": old, "sync_all_columns": new}.get(on_change, []))) or "*"

    kept, added = f"FROM {model.relation}", "FROM dbt_new"
    if (key := unique_key(config)) and strategy != "append":
        keys = ", ".join(f"{part} AS dbt_key_{at}" for at, part in enumerate(key))
        matches = " AND ".join(f"dbt_key_{at} = ({part})" for at, part in enumerate(key))
        kept += f" WHERE NOT EXISTS (FROM (SELECT {keys} FROM dbt_new) WHERE {matches})"
        if strategy == "merge" and (fixed := _columns_not_updated(config, old, new)):
            values = ", ".join(f"{quote(name)} AS dbt_old_{at}" for at, name in enumerate(fixed))
            chosen = {name: f"if(dbt_key_0 IS NULL, {quote(name)}, dbt_old_{at})" for at, name in enumerate(fixed)}
            select = ", ".join(f"{chosen.get(name, quote(name))} AS {quote(name)}" for name in new)
            added = (
                f"SELECT {select} FROM dbt_new LEFT JOIN (SELECT {keys}, {values} FROM {model.relation}) ON {matches}"
            )
    return f"WITH dbt_new AS (\n{model.sql}\n) SELECT {columns} FROM (({kept}) UNION ALL BY NAME ({added}))"


def _columns_not_updated(config: Mapping[str, Any], old: Sequence[str], new: Sequence[str]) -> list[str]:
    """The columns in which the `merge` strategy leaves a matched row as it is."""
    updated, excluded = (
        {name.strip('"').lower() for name in config.get(key) or []}
        for key in ("merge_update_columns", "merge_exclude_columns")
    )
    shared = (name for name in new if name.lower() in map(str.lower, old))
    return [name for name in shared if name.lower() in excluded or (updated and name.lower() not in updated)]
