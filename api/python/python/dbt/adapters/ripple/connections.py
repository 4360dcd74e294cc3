"""The profile, and dbt's connections. A Catchment is not a server, so all of them share one handle."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from dbt.adapters.base.connections import BaseConnectionManager
from dbt.adapters.contracts.connection import Connection, ConnectionState, Credentials

from ripple_engine import Catchment

from .database import Database, as_dbt_errors


@dataclass
class RippleCredentials(Credentials):
    """The keys of an output in `profiles.yml`."""

    database: str = "catchment"
    schema: str = "main"
    root: str | None = None
    memory_limit: str | None = None

    @property
    def type(self) -> str:
        """The value of `type` that selects this adapter."""
        return "ripple"

    @property
    def unique_field(self) -> str:
        """What dbt hashes for its usage statistics. The root is kept out of those."""
        return self.type

    def _connection_keys(self) -> tuple[str, ...]:
        return ("database", "schema", "root", "memory_limit")

    def open(self) -> Database:
        """Opens the Catchment."""
        with as_dbt_errors():
            # Models of one schema take turns, and a first build may be long.
            catchment = Catchment(self.root, memory_limit=self.memory_limit, wait=timedelta(days=1))
        return Database(catchment, self.database, self.schema)


class RippleConnectionManager(BaseConnectionManager):
    """Keeps the names of dbt's connections. Each write commits by itself, so there are no transactions."""

    TYPE = "ripple"

    @classmethod
    def open(cls, connection: Connection) -> Connection:
        """Marks `connection` as open."""
        connection.handle = None
        connection.state = ConnectionState.OPEN
        return connection

    def exception_handler(self, sql: str) -> AbstractContextManager[None]:
        """Translates the engine's errors."""
        return as_dbt_errors()

    def execute(self, sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None) -> Any:
        """Never called: the adapter runs statements itself."""
        raise NotImplementedError("call the adapter's `execute`")

    def cancel_open(self) -> None:
        """Cancels nothing. A write that is interrupted commits nothing."""

    def begin(self) -> None:
        """Does nothing."""

    def commit(self) -> None:
        """Does nothing."""
