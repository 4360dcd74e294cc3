"""The change to a table since a reader last read it."""

from collections.abc import Callable
from typing import Any

from .. import _native
from .._rows import Rows
from ..errors import DeltaError

__all__ = ["Delta", "DeltaError"]


class Delta:
    """The net change that `Pond.read_delta` or `Catchment.changes` found."""

    def __init__(self, native: _native.Delta, connect: Callable[[], Any] | None = None) -> None:
        self._native = native
        self._connect = connect

    @property
    def is_full(self) -> bool:
        """Whether this holds all of the table's rows instead of a change, so that the reader must start again.

        That happens on a first read, after a plain table was replaced or the columns changed, and when the reader has
        fallen behind the retained history.
        """
        return self._native.is_full()

    def is_empty(self) -> bool:
        """Whether there is nothing for the reader to do."""
        return self._native.is_empty()

    @property
    def zset(self) -> Rows:
        """The table's columns and `_duckstring_d`, which is positive for rows added and negative for rows removed."""
        return Rows(self._native.zset, connect=self._connect)

    @property
    def upserts(self) -> Rows:
        """The rows that are new, or are the new version of their pk."""
        return Rows(self._native.upserts, connect=self._connect)

    @property
    def deletes(self) -> Rows:
        """The last version of each row whose pk is gone. Without a pk, every removed row."""
        return Rows(self._native.deletes, connect=self._connect)
