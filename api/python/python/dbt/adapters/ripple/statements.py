"""Sorts the statements that macros and hooks send: queries run, a few others have no effect, and the rest are refused."""

from typing import NamedTuple

from dbt_common.exceptions import DbtRuntimeError

from .sql_text import excerpt, tokenize

_QUERIES = {"select", "with", "from", "values", "(", "table", "describe", "summarize", "pivot", "unpivot"}
# A Pond needs no upkeep, and exists as soon as it has a table.
_WITHOUT_EFFECT = ("begin", "commit", "analyze", "vacuum", "checkpoint", "create schema")
_WRITES = {"insert", "update", "delete", "merge", "truncate", "create", "alter", "drop", "copy", "grant", "revoke"}


class Define(NamedTuple):
    """`RIPPLE kind pond.table AS query`, which the adapter's own macros give where dbt asks for the text of a `CREATE`."""

    kind: str
    pond: str
    table: str
    query: str


def parse(statement: str) -> str | Define | None:
    """The statement if it is a query, or what it defines, or None if it has no effect."""
    tokens = tokenize(statement)
    words = [token.keyword for token in tokens[:6]]
    if words[0] in _QUERIES:
        return statement
    if words[0] == "ripple" and len(tokens) > 6 and words[3::2] == [".", "as"]:
        return Define(words[1], str(tokens[2].name), str(tokens[4].name), statement[tokens[6].start :])
    if words[0] in _WITHOUT_EFFECT or " ".join(words[:2]) in _WITHOUT_EFFECT:
        return None
    raise _refusal("the statement", statement)


def check_hook(template: str) -> None:
    """Refuses a hook that is seen to write even before it is rendered, so that its model is not built first."""
    words = [token.keyword for token in tokenize(template)[:2]]
    if words and words[0] in _WRITES and " ".join(words) not in _WITHOUT_EFFECT:
        raise _refusal("the hook", template)


def _refusal(what: str, sql: str) -> DbtRuntimeError:
    return DbtRuntimeError(
        f"Ripple cannot run {what} `{excerpt(sql)}`: its SQL can only read, so a hook or a macro cannot write or change a "
        "setting. Put that work in a model, or skip it with {% if target.type != 'ripple' %}"
    )
