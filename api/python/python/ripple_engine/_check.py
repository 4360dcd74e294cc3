"""Checks: queries that must find no row, or the run commits nothing."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from . import _native
from ._options import Names, Value, names, value
from .errors import BuildError

Severity: TypeAlias = Literal["error", "warn"]


class Check:
    """A query that must find no row. Give it to `Pond.check`.

    A check is maintained like any output, so it costs the change and not the table. With `severity="warn"`, rows that
    it finds are only reported.
    """

    def __init__(self, native: _native.Check, severity: Severity) -> None:
        if severity not in ("error", "warn"):
            raise BuildError(f'a check\'s severity is "error" or "warn", not {severity!r}')
        self._native = native.only_warning() if severity == "warn" else native

    @staticmethod
    def query(name: str, sql: str, *, severity: Severity = "error") -> "Check":
        """The check `name`, which fails if `sql` finds a row."""
        return Check(_native.Check.query(name, sql), severity)

    @staticmethod
    def not_null(table: str, column: str, *, severity: Severity = "error") -> "Check":
        """No row of `table` may have NULL in `column`."""
        return Check(_native.Check.not_null(table, column), severity)

    @staticmethod
    def unique(table: str, columns: Names, *, severity: Severity = "error") -> "Check":
        """No two rows of `table` may be equal in all of `columns`. A row with a NULL there equals no other."""
        return Check(_native.Check.unique(table, names(columns)), severity)

    @staticmethod
    def accepted_values(table: str, column: str, values: Iterable[Value], *, severity: Severity = "error") -> "Check":
        """Each row of `table` must have NULL or one of `values` in `column`."""
        listed = [values] if isinstance(values, str) else values
        return Check(_native.Check.accepted_values(table, column, [value(one) for one in listed]), severity)

    @staticmethod
    def references(
        table: str, column: str, parent: str, parent_column: str, *, severity: Severity = "error"
    ) -> "Check":
        """Each value of `column` in `table`, other than NULL, must be in `parent_column` of the table `parent`."""
        return Check(_native.Check.references(table, column, parent, parent_column), severity)

    @property
    def name(self) -> str:
        """Its name, which is unique in its Pond."""
        return self._native.name()

    @property
    def sql(self) -> str:
        """Its query."""
        return self._native.sql()

    def __repr__(self) -> str:
        return f"<Check {self.name}>"
