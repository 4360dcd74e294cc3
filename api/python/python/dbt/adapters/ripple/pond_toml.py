"""The text of the `pond.toml` that a run leaves."""

import json
import re
from collections.abc import Iterable, Iterator

from .checks import FolderCheck
from .runner import Built
from .sql_text import excerpt

HEADER = "# Written by dbt, whose next run replaces it. To change it, edit the dbt project.\n"


def sql_file(built: Built) -> str:
    """Where the query of a model is, in its Pond's folder."""
    return f"models/{built.model.table}.sql"


def render(
    pond: str, sources: Iterable[str], models: Iterable[Built], checks: Iterable[FolderCheck], left_to_dbt: list[str]
) -> str:
    """The whole file. `left_to_dbt` names the tables that its models read, and that only dbt updates."""
    lines = [_comment(f"Only dbt updates {name}.") for name in left_to_dbt]
    lines += ["", "[pond]", f"name = {_value(pond)}", "", "[sources]"]
    lines += [f'{_key(source)} = "1.0.0"' for source in sorted(sources)]
    for built in models:
        lines += ["", *_ripple(built)]
    for check in checks:
        lines += ["", *map(_comment, (check.comment or "").splitlines()), f"[checks.{_key(check.name)}]"]
        lines += [f"query = {_query(check.sql.strip())}", *['severity = "warn"'] * check.only_warns]
    return HEADER + "\n".join(lines) + "\n"


def _ripple(built: Built) -> Iterator[str]:
    model = built.model
    yield from (_comment(f"Frozen: {value.text}") for value in built.frozen)
    yield f"[ripples.{_key(model.table)}]"
    optional = {
        "write": "view" if model.is_view else None,
        "pk": model.pk,
        "description": model.description,
        "column_descriptions": model.column_descriptions,
    }
    keys = {"sql": sql_file(built), **{key: value for key, value in optional.items() if value}, **model.options}
    yield from (f"{key} = {_value(value)}" for key, value in keys.items())


def _comment(text: str) -> str:
    return "# " + excerpt(re.sub(r"[\x00-\x1f\x7f]", " ", text), 400)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    # JSON's strings, numbers and lists are TOML's too, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _query(sql: str) -> str:
    """`sql` on its own lines, if it needs no escapes there."""
    return _value(sql) if re.search(r"'''|[\x00-\x08\x0b-\x1f\x7f]", sql) else f"'''\n{sql}\n'''"
