"""The values that dbt puts into SQL when it compiles. The Pond folder holds that SQL, so it cannot follow them."""

import re
from dataclasses import dataclass, field

import pyarrow as pa

from .database import column_types, python_rows
from .sql_text import constant_table, excerpt

# The largest result that a check compares with today's.
_MAX_WATCHED_ROWS = 1000

_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_LOOKUP = re.compile(r"""\b(var|env_var)\s*\(\s*['"]([^'"]+)['"]\s*[,)]""")
_OF_THE_RUN = re.compile(r"\b(run_started_at|invocation_id|modules\.datetime\.\w+\.(?:now|utcnow|today))\b")


@dataclass(frozen=True)
class Frozen:
    """One such value."""

    text: str
    drifts: bool = False
    """Whether it changes with the time or with the rows, and not only when someone changes the project or a table's columns."""
    query: str | None = field(default=None, compare=False)
    """The query that gave it."""
    check: str | None = field(default=None, compare=False)
    """A query that finds rows once the value is out of date."""


def of_query(sql: str, result: pa.Table) -> Frozen:
    """The result of a query that a macro made."""
    rows = python_rows(result)
    shown = ", ".join(str(row[0] if len(row) == 1 else tuple(map(str, row))) for row in rows[:20]) or "no rows"
    text = f"the result of `{excerpt(sql)}`: {excerpt(shown)}"
    is_plain = not any(pa.types.is_nested(kind) or pa.types.is_binary(kind) for kind in result.schema.types)
    if len(rows) > _MAX_WATCHED_ROWS or not is_plain or pa.month_day_nano_interval() in result.schema.types:
        return Frozen(text, True, sql)
    then = constant_table(column_types(result.schema), rows)
    difference = "(FROM dbt_now EXCEPT FROM dbt_then) UNION ALL (FROM dbt_then EXCEPT FROM dbt_now)"
    return Frozen(text, True, sql, f"WITH dbt_now AS (\n{sql}\n), dbt_then AS ({then})\n{difference}")


def in_template(template: str) -> list[Frozen]:
    """The variables and the times that the Jinja in `template` reads. It gives no value, since one may be a secret."""
    code = "\n".join(_JINJA.findall(template))
    variables = [Frozen(f"{function}('{name}')") for function, name in _LOOKUP.findall(code)]
    return variables + [Frozen(name, drifts=True) for name in _OF_THE_RUN.findall(code)]
