#!/usr/bin/env python3
"""Starts PostgreSQL on 127.0.0.1, follows its tables, and compares them with the server's own."""

import argparse
import functools
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import postgres_tables
from check import Mismatch, expect
from postgres_server import Follower, Server, eventually

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "postgres"
TWO_TABLES = """
    CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE noise (n int);
    INSERT INTO a SELECT i, i FROM generate_series(1, 10) i; INSERT INTO b SELECT * FROM a;"""
TOTAL = {"query": "SELECT id % 2 AS odd, sum(n)::BIGINT AS total FROM a GROUP BY ALL", "pk": "odd"}
NOISE = "INSERT INTO noise SELECT generate_series(1, 50000);"
DROP_SLOTS = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots"


def started(pond: Follower) -> None:
    pond.sql(TWO_TABLES)
    pond.define(a="public.a", b="b", total=TOTAL)
    pond.run()


def total(pond: Follower) -> int:
    return pond.query("SELECT sum(total)::BIGINT FROM shop.total")[0][0]


def is_confirmed(pond: Follower, position: str) -> bool:
    return pond.sql(f"SELECT confirmed_flush_lsn >= '{position}' FROM pg_replication_slots") == "t"


def the_example_works_as_written(pond: Follower) -> None:
    shutil.copytree(EXAMPLE, pond.folder, dirs_exist_ok=True)
    script = "".join(re.findall(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL))
    script = f'ripple_run() {{ "$0" "$@"; }}\n{script.replace("ripple-run", "ripple_run")}'
    options = {"env": pond.environment, "cwd": pond.folder, "capture_output": True, "text": True}
    done = subprocess.run(["sh", "-ec", script, pond.binary], **options, check=False)
    expect(re.search(r"Kettle.*90\.00.*Trowel.*29\.00.*holds back.*Released", done.stdout, re.DOTALL), done)
    expect(pond.slots() == pond.publications() == [], "the example left something on the server")


def kills_under_pgbench_lose_and_repeat_nothing(pond: Follower) -> None:
    # Each of pgbench's transactions adds the same amount to three tables, and inserts it into a fourth.
    subprocess.run(["pgbench", "-i", "-I", "dtp"], env=pond.environment, capture_output=True, check=True)
    pond.sql("""
        ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY;
        INSERT INTO pgbench_branches VALUES (1, 0);
        INSERT INTO pgbench_tellers SELECT generate_series(1, 10), 1, 0;
        INSERT INTO pgbench_accounts SELECT generate_series(1, 100000), 1, 0;""")
    columns = {"accounts": "abalance", "branches": "bbalance", "tellers": "tbalance", "history": "delta"}
    ripples = {name: f"pgbench_{name}" for name in columns}
    sums = ", ".join(
        f"(SELECT coalesce(sum({column}), 0) FROM shop.{name}) AS {name}" for name, column in columns.items()
    )
    rng = random.Random(2)

    def kill_runs(count: int, longest: float) -> None:
        for _ in range(count):
            with pond.running_ripple("run"):
                time.sleep(rng.uniform(0, longest))

    def timed_run() -> float:
        start = time.monotonic()
        pond.call("run")
        return time.monotonic() - start

    with pond.running("pgbench", "-n", "-c", "3", "-R", "300", "-T", "600") as pgbench:
        pond.define(**{name: ripples[name] for name in ("branches", "history")})
        kill_runs(4, 0.5)
        pond.call("run")
        # These two tables join a slot that is in use.
        pond.define(**ripples, by_teller={"query": "SELECT tid, sum(delta) AS total FROM history GROUP BY tid"})
        kill_runs(2, 1.5)
        pond.call("run")
        for round in range(5):
            expect(len(set(*pond.query(f"SELECT {sums}"))) == 1, "a commit holds part of a transaction")
            kill_runs(4, 1.3 * timed_run())
            if round == 2:
                with ThreadPoolExecutor() as pool:
                    list(pool.map(lambda _: pond.call("run", "--wait", "0s"), range(3)))
        expect(pgbench.poll() is None, "pgbench has stopped")
    writers = "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'"
    eventually(lambda: not pond.sql(writers), "pgbench is gone")
    pond.run()
    for name, column in columns.items():
        sql = f"SELECT count(*), sum({column})::BIGINT, sum({column}::BIGINT * {column})::BIGINT AS squares FROM "
        expect(
            "|".join(map(str, *pond.query(f"{sql} shop.{name}"))) == pond.sql(sql + ripples[name]), f"{name} differs"
        )
    pond.expect_equal("tellers", "pgbench_tellers")
    expect(pond.query("FROM shop.history__changelog WHERE _duckstring_d <> 1") == [], "a row was taken twice")
    pond.call("verify")
    expect(len(pond.slots()) == 1, f"the server has the slots {pond.slots()}")


def one_huge_transaction_spills(pond: Follower) -> None:
    started(pond)
    pond.sql(
        "BEGIN; INSERT INTO a SELECT generate_series(11, 40000), 1; UPDATE a SET id = -id WHERE id % 4 = 0; COMMIT"
    )
    expect(pond.run("--memory-limit", "1MB")["a"] == (39992, 2), "the transaction was not netted")
    pond.expect_equal("a")


def a_failed_run_leaves_its_changes_in_the_slot(pond: Follower) -> None:
    pond.sql(TWO_TABLES)
    pond.define(a="a", broken={"query": "SELECT nothing FROM a"})
    pond.refusal("run")
    expect(pond.slots() == [], "a first run that failed left a slot")
    pond.define(a="a", b={"postgres": "b", "not_null": "n"}, total=TOTAL)
    pond.run()
    pond.sql("BEGIN; UPDATE a SET n = 0 WHERE id = 1; UPDATE b SET n = NULL WHERE id = 1; COMMIT")
    for flags in ([], ["--keep-going"]):
        expect("error[check]" in pond.refusal("run", *flags), "the check passed")
        expect(pond.query("SELECT n FROM shop.a WHERE id = 1") == [(1,)], "half a transaction was committed")
    pond.sql("UPDATE b SET n = 0 WHERE id = 1")
    expect(pond.run("--ripple", "total") == {"total": (0, 0)}, "a Ripple that was not selected ran")
    expect(pond.run("--ripple", "a") == {"a": (1, 1), "b": (1, 1)}, "the tables did not move together")


def a_slot_with_a_gap_means_a_copy_of_the_difference(pond: Follower) -> None:
    started(pond)
    (slot,) = pond.slots()
    backup = shutil.copytree(pond.root, pond.folder / "backup")

    def restore() -> None:
        shutil.rmtree(pond.root)
        backup.rename(pond.root)

    pond.sql("UPDATE a SET n = -1 WHERE id = 1")
    pond.run()
    restore()
    expect(pond.run(copies="slot is ahead")["a"] == (1, 1), "a restored Catchment missed a change")
    breaks = {
        "slot is gone": DROP_SLOTS,
        "publication was changed": f"DROP PUBLICATION {slot}",
        "out of the publication": f"ALTER PUBLICATION {slot} DROP TABLE a",
    }
    for reason, sql in breaks.items():
        pond.sql(f"{sql}; UPDATE a SET n = n - 1 WHERE id = 1")
        expect(pond.run(copies=reason) == {"a": (1, 1), "b": (0, 0), "total": (1, 1)}, f"wrong change after: {reason}")
    (pond.folder / "stray.csv").write_text("id,n\n99,99\n")
    pond.call("load", "shop.a", "stray.csv", "--mode", "upsert")
    expect(pond.run(copies="another way")["a"] == (0, 1), "a row that PostgreSQL lacks stayed")
    shutil.rmtree(pond.root)
    pond.run()
    expect(pond.slots() == [slot], "a Catchment that was made again left a slot behind")


def each_catchment_has_its_own_slot(pond: Follower) -> None:
    started(pond)
    others = [Follower(pond.binary, pond.server, pond.database, pond.folder / name) for name in ("new", "copy")]
    for other in others:
        shutil.copy(pond.folder / "pond.toml", other.folder)
    new, copy = others
    shutil.copytree(pond.root, copy.root)
    copy.call("drop", "shop.a", "shop.b", "shop.total")
    expect(len(pond.slots()) == 1, "a copy released the slot of its original")
    shutil.rmtree(copy.root)
    shutil.copytree(pond.root, copy.root)
    new.run()
    copy.run(copies="a copy of another")
    pond.root = pond.root.rename(pond.folder / "moved")
    pond.sql("DELETE FROM a WHERE id = 1")
    for each in [*others, pond]:
        expect(each.run()["a"] == (0, 1), f"{each.root} missed a change")
    expect(len(pond.slots()) == 3, f"the server has the slots {pond.slots()}")


def the_slot_is_shown_moved_and_released(pond: Follower) -> None:
    started(pond)
    position = pond.sql(f"{NOISE} SELECT pg_current_wal_lsn()")
    shown = json.loads(pond.call("show", "shop.a", "--json"))["postgres"]
    expect([shown["slot"]] == pond.slots() and shown["wal_held_bytes"] > 1 << 20, shown)
    expect("holds back" in pond.call("ls") and "is unknown" in pond.call("ls", PGPASSWORD="wrong"), "ls is silent")
    for command in ("explain", "verify"):
        pond.call(command, PGPASSWORD="wrong")
    expect(set(pond.run().values()) == {(0, 0)} and is_confirmed(pond, position), "an idle slot did not move")
    pond.call("drop", "shop.b")
    pond.define(a="a")
    pond.sql("UPDATE b SET n = 0; DELETE FROM a WHERE id = 1")
    expect(pond.run() == {"a": (0, 1)}, "dropping one table disturbed another")
    expect(pond.sql("SELECT tablename FROM pg_publication_tables") == "a", "a table that is not followed is published")
    expect("pg_drop_replication_slot" in pond.refusal("drop", "shop.a", PGPASSWORD="wrong"), "the slot was forgotten")
    pond.call("drop", "shop.a")
    expect(pond.slots() == pond.publications() == [], "drop did not release the slot")
    pond.run()
    pond.define(one={"query": "SELECT 1 AS one"})
    pond.run()
    expect(pond.slots() == pond.publications() == [], "a Pond that follows nothing kept its slot")


def each_error_has_the_sql_that_mends_it(pond: Follower) -> None:
    pond.sql(f"""
        CREATE ROLE reader LOGIN PASSWORD '{pond.server.password}'; CREATE SCHEMA app;
        CREATE TABLE app.keyless (id int); CREATE UNLOGGED TABLE app.unlogged (id int PRIMARY KEY);
        CREATE TABLE app.secret (id int PRIMARY KEY); INSERT INTO app.secret VALUES (1);
        ALTER TABLE app.secret ENABLE ROW LEVEL SECURITY, REPLICA IDENTITY NOTHING;
        CREATE VIEW a_view AS SELECT 1; CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);""")
    refusals = {"app.secrte": "app.secret", "a_view": "is a view", "deferred": "DEFERRABLE", "parent": "inherit"}
    refusals[f"host=127.0.0.1 password={pond.server.password}"] = "PGPASSWORD"
    for source, advice in refusals.items():
        pond.define(t=source)
        expect(advice in pond.refusal("run"), pond.warnings)
    pond.define(keyless="app.keyless", unlogged="app.unlogged", secret="app.secret")
    expect("ADD PRIMARY KEY" in pond.refusal("explain"), pond.warnings)
    error = pond.refusal("run", PGUSER="reader")
    expect(pond.slots() == pond.publications() == [], "a refused run changed the server")
    pond.sql("\n".join(re.findall(r"^    (.*)", error, re.MULTILINE)).replace("its_key_columns", "id"))
    expect(pond.run(PGUSER="reader")["secret"] == (1, 0), "the advice did not mend it")
    pond.sql("DELETE FROM app.secret")
    expect(pond.run(PGUSER="reader")["secret"] == (0, 1), "a user who owns nothing cannot follow")

    pond.sql(DROP_SLOTS)
    pond.server.stop()
    pond.server.start("-c", "wal_level=replica")
    try:
        expect("ALTER SYSTEM SET wal_level = logical;" in pond.refusal("run"), pond.warnings)
    finally:
        pond.server.stop()
        pond.server.start()


def connections_follow_the_variables_of_libpq(pond: Follower) -> None:
    pond.sql(TWO_TABLES)
    pond.define(a="a")
    server = pond.server
    stranger = str(server.self_signed(server.folder / "stranger"))
    passwords = pond.folder / "passwords"
    passwords.write_text(f"127.0.0.1:{server.port}:*:admin:{server.password}\n")
    passwords.chmod(0o600)
    (pond.folder / "services").write_text(f"[shop]\ndbname={pond.database}\n")
    other_name = {"PGHOST": "other.invalid", "PGHOSTADDR": "127.0.0.1"}
    accepted = [
        {"PGCHANNELBINDING": "require"},
        {"PGSSLMODE": "require", "PGSSLROOTCERT": "", "PGCHANNELBINDING": "disable"},
        {"PGSSLMODE": "allow", "PGPASSWORD": "", "PGPASSFILE": str(passwords)},
        {"PGSSLMODE": "verify-ca", **other_name},
        {"PGDATABASE": "postgres", "PGSERVICE": "shop", "PGSERVICEFILE": str(pond.folder / "services")},
    ]
    for variables in accepted:
        pond.call("explain", **variables)
    refused = [
        ({"PGPASSWORD": "not-the-password"}, "PGPASSWORD"),
        ({"PGPASSWORD": ""}, "PGPASSWORD"),
        ({"PGSSLMODE": "disable"}, "no encryption"),
        ({"PGSSLROOTCERT": stranger}, "TLS failed"),
        ({"PGSSLROOTCERT": stranger, "PGSSLMODE": "require"}, "TLS failed"),
        ({"PGSSLROOTCERT": ""}, "PGSSLROOTCERT"),
        (other_name, "TLS failed"),
        ({"PGDATABASE": f"postgres://admin:{server.password}@127.0.0.1/x"}, "PGDATABASE"),
    ]
    for variables, advice in refused:
        error = pond.refusal("run", **variables)
        expect(advice in error and "not-the-password" not in error, f"{list(variables)} gave {error}")
    files = [file for file in pond.root.rglob("*") if file.is_file()]
    expect(not any(server.password.encode() in file.read_bytes() for file in files), "the password was stored")


def a_watch_keeps_up(pond: Follower) -> None:
    started(pond)
    pond.define(a={"postgres": "a", "not_null": "n"}, b="b", total=TOTAL)

    def commit(sql: str) -> None:
        wanted = int(pond.sql(f"{sql}; SELECT sum(n) FROM a"))
        eventually(lambda: total(pond) == wanted, f"the watch has taken: {sql}")

    with pond.running_ripple("run", "--watch") as watch:
        with pond.open_transaction("UPDATE a SET n = 1000 WHERE id = 10"):
            commit("UPDATE a SET n = n + 1 WHERE id = 1")
            commit("INSERT INTO a VALUES (11, 5)")
        commit("")
        pond.sql("UPDATE a SET n = NULL WHERE id = 1")
        eventually(lambda: "error[check]" in (pond.folder / "output").read_text(), "the check has failed")
        commit("UPDATE a SET n = 50 WHERE id = 1")
        pond.run()
        commit("DELETE FROM a WHERE id = 2")
        pond.server.stop()
        pond.server.start()
        commit("DELETE FROM a WHERE id = 3")
        expect(" again, " not in (pond.folder / "output").read_text(), "the watch copied a table again")
        commit("ALTER TABLE a ALTER n TYPE int USING n + 1")
        position = pond.sql(f"{NOISE} SELECT pg_current_wal_lsn()")
        eventually(lambda: is_confirmed(pond, position), "the idle slot has moved")
        expect(watch.poll() is None, "the watch has stopped")


PYTHON_SCRIPT = """
import sys
from ripple_engine import Catchment

catchment, database = Catchment("catchment"), {"dbname": sys.argv[1]}
with catchment.begin("shop") as pond:
    if sys.argv[2] == "drop":
        pond.drop_table("a")
        print(pond.release_postgres(connection=database))
    else:
        pond.read_postgres({"a": "public.a"}, connection=database, types={"a": {"n": "BIGINT"}}, retain_n=5)
        print(pond.table_info("a").schema.field("n").type, pond.count_table("a"))
        if sys.argv[2] == "twice":
            pond.read_postgres({"b": "b"}, connection=database)
"""


def the_python_library_follows_too(pond: Follower, python: str) -> None:
    def script(step: str) -> str:
        options = {"env": pond.server.environment, "cwd": pond.folder, "capture_output": True, "text": True}
        done = subprocess.run([python, "-c", PYTHON_SCRIPT, pond.database, step], **options, check=False)
        return (done.stdout + done.stderr).strip()

    pond.sql(TWO_TABLES)
    expect((said := script("read")) == "int64 10", said)
    pond.sql("DELETE FROM a WHERE id = 1")
    expect("has read PostgreSQL already" in (said := script("twice")), said)
    expect((said := script("read")) == "int64 9", said)
    pond.expect_equal("a")
    expect(pond.slots() == [said := script("drop")] and pond.slots() == [], said)


def speed(pond: Follower) -> None:
    """Measures the two targets, and the memory for a copy and for one huge transaction."""
    rows = 1_000_000
    insert = "INSERT INTO a SELECT i, 1, i / 100.0, now(), md5(i::text) FROM generate_series({}, {}) i"
    pond.sql("CREATE TABLE a (id bigint PRIMARY KEY, n int, price numeric(12, 2), at timestamptz, note text)")
    pond.sql(f"CREATE TABLE noise (n int); {insert.format(1, rows)}")
    pond.define(a="a", total=TOTAL)
    figures = {}

    def measure(name: str, count: int) -> None:
        start = time.monotonic()
        with pond.running_ripple("run", "--memory-limit", "256MB") as run:
            _, status, usage = os.wait4(run.pid, 0)
        expect(status == 0 and str(total(pond)) == pond.sql("SELECT sum(n) FROM a"), f"{name} went wrong")
        figures[f"{name}_rows_per_s"] = round(count / (time.monotonic() - start))
        figures[f"{name}_peak_mib"] = usage.ru_maxrss // 1024

    measure("copy", rows)
    pond.sql("UPDATE a SET n = n + 1")
    measure("one_transaction", rows)
    pond.run()
    pond.sql("DO $$ BEGIN FOR i IN 1..200000 LOOP UPDATE a SET n = 5 WHERE id = 5 * i; COMMIT; END LOOP; END $$")
    measure("small_transactions", 200_000)

    delays = []
    with pond.running_ripple("run", "--watch"), pond.open_transaction(NOISE * 20 + "SELECT WHERE false"):
        for number in range(21):
            wanted = total(pond) + 1
            start = time.monotonic()
            pond.sql(f"UPDATE a SET n = n + 1 WHERE id = {number + 1}")
            eventually(lambda wanted=wanted: total(pond) == wanted, "the watch has taken a commit")
            delays.append(time.monotonic() - start)
    # The first delay includes the start of the watch. All include starting psql and a query.
    figures |= {"watch_median_s": round(statistics.median(delays[1:]), 3), "watch_worst_s": round(max(delays[1:]), 3)}
    print(json.dumps(figures))
    slowest = min(figures["one_transaction_rows_per_s"], figures["small_transactions_rows_per_s"])
    expect(slowest >= 50_000 and figures["watch_worst_s"] < 1, "a target was missed")


CHECKS = [
    the_example_works_as_written,
    *postgres_tables.CHECKS,
    kills_under_pgbench_lose_and_repeat_nothing,
    one_huge_transaction_spills,
    a_failed_run_leaves_its_changes_in_the_slot,
    a_slot_with_a_gap_means_a_copy_of_the_difference,
    each_catchment_has_its_own_slot,
    the_slot_is_shown_moved_and_released,
    each_error_has_the_sql_that_mends_it,
    connections_follow_the_variables_of_libpq,
    a_watch_keeps_up,
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("prefix", type=Path, help="the folder that holds PostgreSQL's bin")
    parser.add_argument("--only", default="", help="run the checks whose names hold this")
    parser.add_argument("--speed", action="store_true", help="measure instead; needs a release build")
    parser.add_argument("--python", help="a Python that has ripple_engine, to check that too")
    args = parser.parse_args()
    if args.python:
        check = functools.partial(the_python_library_follows_too, python=args.python)
        CHECKS.append(functools.update_wrapper(check, check.func))
    checks = [speed] if args.speed else [check for check in CHECKS if args.only in check.__name__]
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        server = Server(args.prefix, Path(folder))
        try:
            server.start()
            for number, check in enumerate(checks):
                database = f"check{number}"
                server.sql(f"CREATE DATABASE {database}")
                try:
                    check(Follower(args.binary, server, database, Path(folder, database)))
                except Mismatch as error:
                    failed += 1
                    print(f"FAIL {check.__name__}: {error}", flush=True)
                eventually(
                    lambda: not server.sql("SELECT 1 FROM pg_replication_slots WHERE active"), "no slot is in use"
                )
                server.sql(f"DROP DATABASE {database} WITH (FORCE)")
        finally:
            server.stop(signal.SIGQUIT)
    print(f"postgres: {len(checks) - failed} passed, {failed} failed")
    return 1 if failed or not checks else 0


if __name__ == "__main__":
    sys.exit(main())
