"""A throw-away PostgreSQL on 127.0.0.1, and a Pond that follows one of its databases."""

import contextlib
import json
import os
import pwd
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow.parquet as pq
from check import bag, expect, rows_of
from engines import to_toml

SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
wal_level = logical
max_replication_slots = 10
fsync = off
autovacuum = off
ssl = on
# Ripple must not depend on how the server prefers to write values.
timezone = 'Asia/Kathmandu'
datestyle = 'SQL, DMY'
bytea_output = escape
extra_float_digits = 0
"""


def eventually(holds: Callable[[], object], what: str, patience: float = 40) -> None:
    deadline = time.monotonic() + patience
    while not holds():
        expect(time.monotonic() < deadline, f"gave up waiting until {what}")
        time.sleep(0.02)


class Server:
    """It admits only TLS and SCRAM. `prefix` is the folder that holds PostgreSQL's `bin`."""

    def __init__(self, prefix: Path, folder: Path) -> None:
        self.folder, self.data, self.bin = folder, folder / "data", prefix / "bin"
        self.password = secrets.token_hex(12)
        self.process: subprocess.Popen | None = None
        self.owner = {}
        if os.getuid() == 0:
            # PostgreSQL refuses to run as root, and no other user can read root's cache folder.
            nobody = pwd.getpwnam("nobody")
            self.owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            if prefix.resolve().is_relative_to(Path.home()):
                clone = ["micromamba", "create", "--yes", "--quiet", "--offline", "--clone", prefix]
                subprocess.run([*clone, "--prefix", folder / "prefix"], check=True)
                self.bin = folder / "prefix" / "bin"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.environment = {"PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}", "HOME": str(folder), "LC_ALL": "C"}
        (folder / "password").write_text(self.password)
        self.as_owner("initdb", "-D", self.data, "-U", "admin", "-E", "UTF8", "--no-sync", "--pwfile", "password")
        self.certificate = self.self_signed(self.data / "server")
        (self.data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        with open(self.data / "postgresql.conf", "a") as file:
            file.write(f"{SETTINGS}port = {self.port}\n")
        self.environment |= {"PGHOST": "127.0.0.1", "PGPORT": str(self.port), "PGDATABASE": "postgres"}
        self.environment |= {"PGUSER": "admin", "PGPASSWORD": self.password}
        self.environment |= {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": str(self.certificate)}

    def as_owner(self, *command: str | Path) -> None:
        options = {"env": self.environment, "cwd": self.folder, "capture_output": True, "text": True}
        done = subprocess.run(command, **options, **self.owner, check=False)
        expect(done.returncode == 0, f"{command[0]} failed: {done.stderr}")

    def self_signed(self, stem: Path) -> Path:
        """A certificate as PostgreSQL's manual makes them: it is its own authority, and has only a common name."""
        (self.folder / "openssl.cnf").write_text("[req]\ndistinguished_name = none\n[none]\n")
        options = ["-config", "openssl.cnf", "-addext", "basicConstraints=CA:TRUE", "-subj", "/CN=127.0.0.1"]
        self.as_owner(
            "openssl", "req", "-new", "-x509", "-nodes", *options, "-keyout", f"{stem}.key", "-out", f"{stem}.crt"
        )
        return Path(f"{stem}.crt")

    def start(self, *flags: str) -> None:
        with open(self.folder / "log", "ab") as log:
            command = ["postgres", "-D", self.data, *flags]
            self.process = subprocess.Popen(command, env=self.environment, cwd=self.folder, stderr=log, **self.owner)

        def is_ready() -> bool:
            expect(self.process.poll() is None, f"the server stopped: {(self.folder / 'log').read_text()[-2000:]}")
            return subprocess.call(["pg_isready", "-q"], env=self.environment) == 0

        eventually(is_ready, "the server has started")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """With SIGINT the server waits for its replication clients to catch up. SIGQUIT is like a crash."""
        if self.process:
            self.process.send_signal(how)
            self.process.wait(40)

    def sql(self, sql: str, **variables: str) -> str:
        """Runs `sql`, whose statements commit one by one."""
        command = ["psql", "-qAtX", "-v", "ON_ERROR_STOP=1"]
        options = {"env": self.environment | variables, "capture_output": True, "text": True, "timeout": 300}
        done = subprocess.run(command, input=sql, **options, check=False)
        expect(done.returncode == 0, f"{sql[:200]} failed: {done.stderr}")
        return done.stdout.strip()


class Follower:
    """A Pond called `shop`, with its own Catchment, that follows tables of `database`."""

    def __init__(self, binary: str, server: Server, database: str, folder: Path) -> None:
        self.binary, self.server, self.database, self.folder = binary, server, database, folder
        self.environment = server.environment | {"PGDATABASE": database}
        self.root = folder / "catchment"
        self.warnings = ""
        folder.mkdir(parents=True, exist_ok=True)

    def sql(self, sql: str) -> str:
        return self.server.sql(sql, PGDATABASE=self.database)

    def define(self, **ripples: str | dict) -> None:
        """A Ripple that is only a name follows that table."""
        lines = ["[pond]", 'name = "shop"']
        for name, ripple in ripples.items():
            keys = {"postgres": ripple} if isinstance(ripple, str) else ripple
            lines += [f"[ripples.{name}]", *(f"{key} = {to_toml(value)}" for key, value in keys.items())]
        (self.folder / "pond.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")

    def attempt(self, *args: str | Path, **variables: str) -> subprocess.CompletedProcess:
        command = [self.binary, *args, "--root", self.root]
        options = {"env": self.environment | variables, "cwd": self.folder, "capture_output": True, "text": True}
        done = subprocess.run(command, **options, timeout=300, check=False)
        expect(self.server.password not in done.stdout + done.stderr, f"{args} showed the password")
        self.warnings = done.stderr
        return done

    def call(self, *args: str | Path, **variables: str) -> str:
        done = self.attempt(*args, **variables)
        expect(done.returncode == 0, f"{args} failed: {done.stderr}")
        return done.stdout

    def refusal(self, *args: str, **variables: str) -> str:
        done = self.attempt(*args, **variables)
        expect(done.returncode == 1, f"{args} ended with {done.returncode}: {done.stderr}")
        return done.stderr

    def run(self, *flags: str, copies: str | None = None, **variables: str) -> dict[str, tuple[int, int]]:
        """The rows that a run adds to each table and removes. It must copy again just for the reason `copies`."""
        (pond,) = json.loads(self.call("run", "--json", *flags, **variables))["ponds"]
        is_as_expected = copies in self.warnings if copies else " again" not in self.warnings
        expect(is_as_expected, f"expected a copy because {copies}, and the run said: {self.warnings}")
        return {table["table"]: (table["added"], table["removed"]) for table in pond["tables"]}

    @contextlib.contextmanager
    def running(self, *command: str | Path, **options: object) -> Iterator[subprocess.Popen]:
        """A process that is killed at the end. Its output is in the file `output`."""
        with open(self.folder / "output", "ab") as output:
            options = {"stdout": output, "stderr": output, "env": self.environment, "cwd": self.folder} | options
            with subprocess.Popen(command, **options) as process:
                try:
                    yield process
                finally:
                    process.kill()

    def running_ripple(self, *args: str) -> contextlib.AbstractContextManager[subprocess.Popen]:
        return self.running(self.binary, *args, "--root", self.root)

    @contextlib.contextmanager
    def open_transaction(self, sql: str) -> Iterator[None]:
        """Keeps a transaction open after `sql`, and commits it at the end."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with self.running("psql", "-qAtX", "-v", "ON_ERROR_STOP=1", **pipes) as psql:
            print(f"BEGIN; {sql}; SELECT 'open';", file=psql.stdin, flush=True)
            expect(psql.stdout.readline() == "open\n", f"{sql} failed")
            yield
            psql.communicate("COMMIT;")

    def query(self, sql: str) -> list[tuple]:
        file = self.folder / "answer.parquet"
        self.call("query", sql, "--format", "parquet", "--output", file)
        return rows_of(pq.read_table(file))

    def expect_equal(self, table: str, source: str | None = None) -> None:
        """Compares a table of integers and text with its source."""
        rows = json.loads(self.sql(f"SELECT coalesce(json_agg(whole_row), '[]') FROM {source or table} whole_row"))
        ours, theirs = bag(self.query(f"FROM shop.{table}")), bag(tuple(row.values()) for row in rows)
        expect(
            ours == theirs, f"{table} has {str(list(ours - theirs))[:300]}, and lacks {str(list(theirs - ours))[:300]}"
        )

    def slots(self) -> list[str]:
        return self.sql("SELECT slot_name FROM pg_replication_slots WHERE NOT temporary").split()

    def publications(self) -> list[str]:
        return self.sql("SELECT pubname FROM pg_publication").split()
