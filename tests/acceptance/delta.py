#!/usr/bin/env python3
"""Follows Delta tables that `deltalake` writes, and has it read those that Ripple publishes."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from check import Mismatch, expect
from engines import POND, Refused, RippleRun
from lake import Lake, expect_same

CHECKS: list[Callable[[RippleRun], None]] = []
FEED = {"delta.enableChangeDataFeed": "true"}


def check(function: Callable[[RippleRun], None]) -> Callable[[RippleRun], None]:
    CHECKS.append(function)
    return function


def sql(query: str) -> pa.Table:
    return duckdb.sql(query).to_arrow_table()


def events(start: int, end: int, more: str = "") -> pa.Table:
    """Rows with odd partition values, among them NULL."""
    parts = "['a b/é%41', 'x=1', NULL][1 + range % 3] AS kind, DATE '2026-01-01' + (range % 2)::INT AS day"
    return sql(
        f"SELECT range AS id, md5(range::TEXT) AS note, range % 7 AS n, {parts} {more} FROM range({start}, {end})"
    )


def write(engine: RippleRun, table: str, query: str, mode: str = "upsert", *flags: str) -> None:
    file = engine.folder / "rows.parquet"
    pq.write_table(sql(query), file)
    engine.call("load", table, file, "--mode", mode, *flags)


def refusal(engine: RippleRun, *args: object) -> str:
    try:
        engine.call(*args)
    except Refused as error:
        return str(error)
    raise Mismatch(f"{args} was not refused")


def follow(engine: RippleRun, lake: Lake, strategy: str, says: str = "") -> dict:
    """Runs the Pond, and compares its table `t` with the Delta table."""
    report = engine.run()["t"]
    expect_same(engine.read("t"), lake.query(), f"the copy of version {lake.table().version()}")
    expect(report["strategy"] == strategy and says in (report["detail"] or ""), f"not {strategy}, {says}: {report}")
    expect(says or "all of version" not in (report["detail"] or "") or strategy == "full", f"a fallback: {report}")
    return report


def publish(engine: RippleRun, lake: Lake, *flags: str) -> dict:
    """Runs the Pond, and compares the Delta table with its table `t`."""
    (pond,) = json.loads(engine.call("run", engine.pond, "--json", *flags))["ponds"]
    expect_same(lake.read(), engine.read("t"), f"the Delta table after {pond['published']}")
    return pond["published"][0]


def publisher(engine: RippleRun, query: str = "SELECT * FROM shop.item", **keys: object) -> Lake:
    lake = Lake(engine.folder, "out")
    engine.define(["shop.item"], {"t": {"query": query, "publish_delta": lake.location} | keys})
    return lake


def every_operation_is_followed(engine: RippleRun, pk: dict, configuration: dict) -> None:
    lake = Lake(engine.folder, "in")
    lake.write(events(0, 3000), partition_by=["kind", "day"], configuration=configuration)
    totals = {"query": "SELECT kind, sum(n)::BIGINT AS n FROM t GROUP BY kind"}
    engine.define([], {"t": {"delta": lake.location} | pk, "totals": totals})
    follow(engine, lake, "full")
    follow(engine, lake, "unchanged")

    lake.write(events(3000, 3010))
    lake.write(events(3010, 3020))
    expect(follow(engine, lake, "incremental")["added"] == 20, "two appends did not add 20 rows")
    lake.table().update({"n": "n + 100"}, predicate="id IN (5, 3005)")
    report = follow(engine, lake, "incremental")
    expect((report["added"], report["removed"]) == (2, 2), f"rows that were only copied were logged: {report}")
    expect(not configuration or report["bytes_read"] < 15_000, f"the change feed was not used: {report}")

    lake.table().delete("id % 500 = 1")
    lake.table().delete("kind = 'x=1' AND day = '2026-01-01'")
    merge = lake.table().merge(events(2990, 3030), "s.id = t.id", source_alias="s", target_alias="t")
    merge.when_matched_delete("s.n = 0").when_matched_update({"n": "-1"}).when_not_matched_insert_all().execute()
    follow(engine, lake, "incremental")
    lake.table().optimize.compact()
    lake.table().create_checkpoint()
    expect(follow(engine, lake, "unchanged")["bytes_read"] < 5000, "the files of an OPTIMIZE were read")

    lake.write(events(4000, 4005, ", [range] AS tags"), schema_mode="merge")
    lake.table().update({"kind": "'moved'"}, predicate="id = 8")
    follow(engine, lake, "incremental")
    lake.table().restore(lake.table().version() - 1)
    follow(engine, lake, "incremental")
    expect_same(engine.read("totals"), lake.query("SELECT kind, sum(n) AS n FROM t GROUP BY kind"), "the totals")
    expect(f"{POND}.t: matches" in engine.call("verify", engine.pond), "verify did not compare the table")


@check
def a_table_with_a_change_feed_is_followed(engine: RippleRun) -> None:
    every_operation_is_followed(engine, {"pk": "id"}, FEED)


@check
def a_table_without_a_feed_or_a_pk_is_followed(engine: RippleRun) -> None:
    every_operation_is_followed(engine, {}, {})


@check
def equal_rows_keep_their_count(engine: RippleRun) -> None:
    lake = Lake(engine.folder, "in")
    lake.write(pa.table({"n": [1, 1, 2, 2, 2, 3, None]}), configuration=FEED)
    engine.define([], {"t": {"delta": lake.location}})
    follow(engine, lake, "full")
    lake.table().update({"n": "n + 1"})
    follow(engine, lake, "incremental")
    engine.define([], {"keyed": {"delta": lake.location, "pk": "n"}})
    expect(refusal(engine, "run", engine.pond).startswith("delta:"), "a repeated pk was not a fault of the data")


@check
def deletion_vectors_are_applied(engine: RippleRun) -> None:
    lake = Lake(engine.folder, "in")
    lake.write(sql("SELECT range AS id FROM range(20000)"))
    (file,) = lake.actions(0, "add")
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    lake.commit({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    engine.define([], {"t": {"delta": lake.location, "pk": "id"}})
    for rows, strategy in [([3], "full"), ([3, 9000, 19999], "incremental"), ([0, 9000], "incremental")]:
        marked = file | {"deletionVector": lake.deletion_vector(rows, inline=len(rows) == 2)}
        lake.commit({"remove": file}, {"add": marked})
        file = marked
        report = engine.run()["t"]
        expect(report["strategy"] == strategy, f"after deleting {rows}: {report}")
        expect_same(engine.read("t"), sql(f"SELECT range AS id FROM range(20000) WHERE range NOT IN {rows}"), "t")


@check
def sparks_timestamps_keep_their_years(engine: RippleRun) -> None:
    lake = Lake(engine.folder, "in")
    rows = sql("SELECT unnest(['0001-01-02', '9999-12-31 23:59:59.999999'])::TIMESTAMP AS until")
    lake.write(rows.slice(0, 0))
    file = pa.BufferOutputStream()
    pq.write_table(rows, file, use_deprecated_int96_timestamps=True)
    lake.put("int96.parquet", contents := file.getvalue().to_pybytes())
    added = {"path": "int96.parquet", "size": len(contents), "partitionValues": {}}
    lake.commit({"add": added | {"modificationTime": 0, "dataChange": True}})
    engine.define([], {"t": {"delta": lake.location}})
    engine.run()
    expect_same(engine.read("t"), rows, "t")


@check
def a_lost_history_falls_back_to_a_difference(engine: RippleRun) -> None:
    lake = Lake(engine.folder, "in")
    lake.write(events(0, 100))
    engine.define([], {"t": {"delta": lake.location, "pk": "id"}})
    follow(engine, lake, "full")
    lake.table().delete("id = 1")
    lake.table().vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    report = follow(engine, lake, "full", says="vacuumed")
    expect((report["added"], report["removed"]) == (0, 1), f"more than the difference was logged: {report}")

    lake.write(events(100, 101))
    lake.write(events(101, 102))
    lake.table().create_checkpoint()
    for version in range(lake.table().version()):
        lake.delete(f"_delta_log/{version:020}.json")
    expect("no longer has" in engine.call("explain", engine.pond), "explain did not foresee the fallback")
    follow(engine, lake, "full", says="no longer has")

    write(engine, f"{POND}.t", "SELECT 7 AS id", "delete")
    follow(engine, lake, "full", says="something else has changed")
    lake.store.delete_dir(lake.path)
    lake.write(events(50, 60))
    follow(engine, lake, "full", says="replaced")

    lake.write(events(0, 5).drop_columns("note"), "overwrite", schema_mode="overwrite")
    expect("replace_schema" in refusal(engine, "run", engine.pond), "a lost column was not refused")
    engine.define([], {"t": {"delta": lake.location, "pk": "id", "replace_schema": True}})
    follow(engine, lake, "full", says="columns")
    expect("delta = " in refusal(engine, "load", "a.b", lake.location, "--mode", "overwrite"), "`load` gave no advice")


@check
def watch_carries_a_change_from_one_delta_table_to_another(engine: RippleRun) -> None:
    source, target = Lake(engine.folder, "in"), Lake(engine.folder, "out")
    source.write(events(0, 10))
    engine.define([], {"t": {"delta": source.location, "pk": "id", "publish_delta": target.location}})
    watch = subprocess.Popen(
        engine.command("run", engine.pond, "--watch", "--interval", "50ms"),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    try:
        for version in range(2):
            while f"{version:020}.json" not in target.files("_delta_log"):
                expect(watch.poll() is None, "the watch ended")
                time.sleep(0.05)
            expect_same(target.read(version), source.read(version), "the end of the pipeline")
            source.table().delete(f"id = {version}")
    finally:
        watch.kill()
        watch.wait()


@check
def writes_follow_the_change_and_files_stay_few(engine: RippleRun) -> None:
    rows = "SELECT range AS id, md5(range::TEXT) AS note, {n} AS n FROM range({start}, {end})"
    write(engine, "shop.item", rows.format(n=0, start=0, end=100_000), "merge", "--pk", "id")
    lake = publisher(engine)
    whole = publish(engine, lake)["bytes_written"]
    for run in range(1, 21):
        # One old row changes in every run, and new rows arrive.
        new = rows.format(n=run, start=100_000 + 50 * run, end=100_050 + 50 * run)
        write(engine, "shop.item", f"{rows.format(n=run, start=777, end=778)} UNION ALL {new}")
        before = sum(lake.files().values())
        engine.run()
        written = sum(lake.files().values()) - before
        expect(written < whole / (5 if run == 1 else 30), f"run {run} wrote {written} bytes of {whole}")
    write(engine, "shop.item", "SELECT 9973 * range AS id FROM range(3)", "delete")
    version = publish(engine, lake)["version"]
    expect(publish(engine, lake)["version"] == version, "a run with no change made a version")
    expect(lake.query("SELECT n FROM t WHERE id = 777").to_pylist() == [{"n": 20}], "a filter lost its row")
    expect(len(lake.table().file_uris()) <= 18, f"there are {len(lake.table().file_uris())} files")
    expect(any("checkpoint.parquet" in name for name in lake.files("_delta_log")), "there is no checkpoint")
    expect(lake.read(version=0).num_rows == 100_000, "a version within the grace period is gone")

    engine.call("compact", "--grace", "0s")
    data = [name for name in lake.files() if name.endswith(".parquet")]
    expect(len(data) == len(lake.table().file_uris()), f"old files stay: {data}")
    expect(len(lake.files("_delta_log")) == 3, f"the old log stays: {list(lake.files('_delta_log'))}")
    write(engine, "shop.item", rows.format(n=-1, start=99_990, end=100_100))
    expect(publish(engine, lake)["detail"] is None, "after a clean-up, all rows were compared")


@check
def random_changes_are_published(engine: RippleRun) -> None:
    """The table has no pk and equal rows, and grows by keys in no order, so that its files are merged."""
    lake = publisher(engine, "SELECT (id * 7919 % 9000)::INT AS bucket, n FROM shop.item")
    dice = random.Random(1)
    for run in range(14):
        start = dice.randrange(20_000)
        rows = f"SELECT range AS id, {run // 3} AS n FROM range({start}, {start + dice.choice([3, 1500, 5000])})"
        write(engine, "shop.item", rows, "delete" if run % 5 == 4 else "upsert", "--pk", "id")
        expect(publish(engine, lake)["detail"] is None, f"run {run} compared all rows")


@check
def every_type_is_published(engine: RippleRun) -> None:
    same = """id, id = 1 AS flag, id::TINYINT AS tiny, [1.5, 'NaN'::DOUBLE, NULL][id + 1] AS real, 'é' || id AS "a b",
        12345678901234567890.123456789012345678 * id AS exact, 'x'::BLOB AS bytes, DATE '2026-01-02' + id::INT AS day,
        TIMESTAMP '2026-01-02 03:04:05.678901' AS local, [id, NULL] AS list, {'a': id, 'b': [{'c': 'd'}]} AS nested"""
    changed = """(18446744073709551615 - id)::UBIGINT AS big, '550e8400-e29b-41d4-a716-446655440000'::UUID AS uuid,
        TIME '01:02:03' AS clock, [INTERVAL 2 DAY] AS spans"""
    as_delta = "big::DECIMAL(20) AS big, uuid::TEXT AS uuid, clock::TEXT AS clock, spans::TEXT[] AS spans"
    lake = publisher(engine, f"SELECT {same}, {changed} FROM shop.item", pk="id")
    for count in (3, 2):
        write(engine, "shop.item", f"SELECT range AS id FROM range({count})", "merge", "--pk", "id")
        engine.run()
        expect_same(lake.read(), engine.query(f"SELECT * REPLACE ({as_delta}) FROM {POND}.t"), "the Delta table")
    for condition in ("real > 1 AND id = 0", "local = '2026-01-02 03:04:05.678901' AND id = 1", "exact > 1"):
        expect(lake.query(f"SELECT id FROM t WHERE {condition}").num_rows == 1, f"statistics hid {condition}")


@check
def a_table_is_rebuilt_and_gains_and_loses_columns(engine: RippleRun) -> None:
    write(engine, "shop.item", "SELECT range AS id, range % 5 AS n FROM range(2000)", "merge", "--pk", "id")
    lake = publisher(engine)
    publish(engine, lake)
    table_id = lake.table().metadata().id
    engine.call("drop", f"{POND}.t", "--yes")
    expect(publish(engine, lake)["bytes_written"] == 0, "the same rows were written again")
    write(engine, "shop.item", "SELECT 1 AS id, 9 AS n, TIMESTAMP '2026-01-01' AS seen")
    expect(publish(engine, lake)["added"] == 1, "a new column changed more than its row")
    publisher(engine, "SELECT id::TEXT AS id, seen FROM shop.item", replace_schema=True)
    publish(engine, lake)
    publisher(engine, "SELECT id::TEXT AS id, seen FROM shop.item WHERE id < 0", write="overwrite", replace_schema=True)
    publish(engine, lake)
    expect(lake.table().metadata().id == table_id, "readers would see another table")


@check
def restores_and_erasures_reach_the_delta_table(engine: RippleRun) -> None:
    rows = "SELECT range AS id, md5(range::TEXT) AS note FROM range({})"
    write(engine, "shop.item", rows.format(3000), "merge", "--pk", "id")
    lake = publisher(engine)
    publish(engine, lake)
    write(engine, "shop.item", rows.format(10), "delete")
    publish(engine, lake)
    engine.call("restore", "shop.item", "--to", "1")
    expect(publish(engine, lake)["added"] == 10, "a restore was not an ordinary change")

    secret = sql("SELECT min(md5(range::TEXT)) AS note FROM range(3000)")["note"][0].as_py()
    engine.call("erase", "shop.item", "--where", f"note = '{secret}'", "--yes")
    expect(publish(engine, lake)["removed"] == 1, "the row was not erased")
    for name in [*lake.files(), *(f"_delta_log/{name}" for name in lake.files("_delta_log"))]:
        contents = lake.get(name)
        text = str(pq.read_table(pa.BufferReader(contents)).to_pydict()) if name.endswith(".parquet") else ""
        expect(secret not in text and secret.encode() not in contents, f"{name} holds the erased value")


@check
def other_writers_are_noticed(engine: RippleRun) -> None:
    write(engine, "shop.item", "SELECT range AS id FROM range(3000)", "merge", "--pk", "id")
    lake = publisher(engine)
    publish(engine, lake)
    write(engine, "shop.item", "SELECT 5000 AS id")
    publish(engine, lake)
    lake.table().optimize.compact()
    write(engine, "shop.item", "SELECT 7 AS id", "delete")
    expect(publish(engine, lake)["detail"] is None, "an OPTIMIZE made it compare all rows")
    lake.table().delete("id = 8")
    expect("Delta table" in refusal(engine, "verify", engine.pond), "verify missed a deleted row")
    expect("another tool" in publish(engine, lake)["detail"], "the repair was not reported")
    engine.call("compact", "--grace", "0s")
    data = [name for name in lake.files() if name.endswith(".parquet")]
    expect(len(data) == len(lake.table().file_uris()), f"the other writer's old files stay: {data}")
    lake.delete(data[0])
    expect("missing" in publish(engine, lake, "--no-ivm")["detail"], "a lost file was not reported")


@check
def only_its_own_table_is_written(engine: RippleRun) -> None:
    write(engine, "shop.item", "SELECT 1 AS id", "merge", "--pk", "id")
    theirs, folder, ours = (Lake(engine.folder, name) for name in ("theirs", "folder", "ours"))
    theirs.write(events(0, 3))
    folder.put("notes.txt", b"mine")
    for lake, says in [(theirs, "did not create"), (folder, "notes.txt")]:
        engine.define(["shop.item"], {"t": {"query": "FROM shop.item", "publish_delta": lake.location}})
        before = lake.files(), lake.files("_delta_log")
        for command in ("explain", "run"):
            expect(says in refusal(engine, command, engine.pond), f"{command} did not say {says}")
        engine.call("compact", "--grace", "0s")
        expect((lake.files(), lake.files("_delta_log")) == before, f"{lake.location} was changed")

    ripple = {"query": "SELECT 1 AS id", "pk": "id", "publish_delta": ours.location}
    engine.define([], {"t": ripple})
    for command in (["pond", "run"], ["pond", "test"], ["explain"]):
        subprocess.run([engine.binary, *command], cwd=engine.pond, capture_output=True, check=True)
    expect(not ours.files(), "a local run published")
    publish(engine, ours)
    engine.define([], {"t": ripple, "second": ripple})
    expect("is published from" in refusal(engine, "run", engine.pond), "two tables shared a Delta table")
    trial = RippleRun(engine.binary, engine.folder.with_name("trial"))
    trial.define([], {"t": ripple | {"query": "SELECT 2 AS id"}})
    expect("is published from" in refusal(trial, "run", trial.pond), "a second Catchment took over")
    expect(ours.table().version() == 0, "a refused run made a version")


@check
def a_kill_never_shows_half_a_run(engine: RippleRun) -> None:
    lake = publisher(engine)
    dice = random.Random(2)
    interrupted = 0
    for run in range(8):
        write(engine, "shop.item", f"SELECT range AS id, {run} AS n FROM range(30000)", "merge", "--pk", "id")
        before = lake.files().keys()
        process = subprocess.Popen(engine.command("run", engine.pond), stdout=subprocess.DEVNULL)
        while process.poll() is None and not any(name.endswith(".parquet") for name in lake.files().keys() - before):
            time.sleep(0.001)
        time.sleep(run % 2 * dice.uniform(0, 0.3))
        process.kill()
        process.wait()
        published = any(name.endswith(".json") for name in lake.files("_delta_log"))
        states = lake.query("SELECT n, count(*) AS c FROM t GROUP BY n").to_pylist() if published else []
        expect(not published or [state["c"] for state in states] == [30000], f"after kill {run} it holds {states}")
        interrupted += states != [{"n": run, "c": 30000}]
        # Some runs are left behind, so that the next has several to catch up with.
        if run % 3 == 0:
            publish(engine, lake)
    expect(interrupted, "no kill came while publishing")
    publish(engine, lake)
    engine.call("compact", "--grace", "0s")
    data = [name for name in lake.files() if name.endswith(".parquet")]
    expect(len(data) == len(lake.table().file_uris()), f"the killed runs' files stay: {data}")


def main(binary: str, *words: str) -> int:
    """Runs the checks whose names hold any of `words`, or all of them."""
    checks = [check for check in CHECKS if not words or any(word in check.__name__ for word in words)]
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for function in checks:
            try:
                function(RippleRun(os.path.abspath(binary), Path(folder) / function.__name__))
            except (Mismatch, Refused) as error:
                failed += 1
                print(f"FAIL {function.__name__}: {error}", flush=True)
    print(f"delta: {len(checks) - failed} passed, {failed} failed")
    return 1 if failed or not checks else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
