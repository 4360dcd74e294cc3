#!/usr/bin/env python3
"""Starts SeaweedFS on 127.0.0.1 with throw-away keys, races writers in a bucket, and runs other checks there."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow.fs
from check import Mismatch, expect
from engines import Refused, RippleRun

BUCKET = "acceptance"
WRITERS, WRITES_EACH = 8, 5


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def server(weed: str, folder: Path) -> Iterator[pyarrow.fs.S3FileSystem]:
    """A running server with an empty bucket, which the environment of every child process then points at."""
    key, secret = secrets.token_hex(10), secrets.token_hex(20)
    user = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names))))
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0", "-master.telemetry=false"]
    flags += [f"-dir={folder}", f"-s3.config={folder / 's3.json'}", "-master.volumeSizeLimitMB=512", "-volume.max=40"]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL=endpoint, AWS_REGION="us-east-1")

    with open(folder / "log", "wb") as log:
        process = subprocess.Popen([weed, "server", *flags], stdout=log, stderr=log, cwd=folder)
    os.environ.update(AWS_ACCESS_KEY_ID=key, AWS_SECRET_ACCESS_KEY=secret)
    os.environ.update(ACCEPTANCE_BUCKET=f"s3://{BUCKET}", RIPPLE_CACHE_DIR=str(folder / "cache"))
    try:
        client = pyarrow.fs.S3FileSystem(
            access_key=key,
            secret_key=secret,
            region="us-east-1",
            endpoint_override=endpoint,
            allow_bucket_creation=True,
        )
        for _ in range(120):
            with contextlib.suppress(OSError):
                client.create_dir(BUCKET)
                client.open_output_stream(f"{BUCKET}/ready").close()
                break
            expect(process.poll() is None, f"the server stopped: {(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.5)
        yield client
    finally:
        process.kill()
        process.wait()


def racing_writers_lose_no_update(engine: RippleRun, _: pyarrow.fs.S3FileSystem) -> None:
    def write(writer: int) -> None:
        file = engine.folder / f"{writer}.csv"
        for number in range(WRITES_EACH):
            file.write_text(f"writer,number\n{writer},{number}\n")
            engine.load("race.t", file, "append", {})

    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(write, range(WRITERS)))
    rows = sorted(tuple(row.values()) for row in engine.query("SELECT * FROM race.t").to_pylist())
    expect(rows == [(w, n) for w in range(WRITERS) for n in range(WRITES_EACH)], f"the table holds {rows}")


def large_files_and_long_listings_work(engine: RippleRun, client: pyarrow.fs.S3FileSystem) -> None:
    file, rows = engine.folder / "large.parquet", "SELECT hash(range) AS a, hash(range, 1) AS b FROM range(900000)"
    duckdb.execute(f"COPY ({rows}) TO '{file}'")
    pyarrow.fs.copy_files(str(file), f"{BUCKET}/drops/large.parquet", destination_filesystem=client)
    engine.call("load", "big.t", f"s3://{BUCKET}/drops/l*.parquet", "--mode", "overwrite")
    # A bare file that sorts after more than one page of other names.
    data = f"{engine.root.removeprefix('s3://')}/ponds/bare/data"
    for number in range(1001):
        client.copy_file(f"{BUCKET}/ready", f"{data}/{number}.txt")
    client.copy_file(f"{BUCKET}/drops/large.parquet", f"{data}/z.parquet")
    os.environ["RIPPLE_CACHE_DIR"] += "-cold"
    wanted = duckdb.sql(f"SELECT max(b) FROM ({rows})").fetchall()[0][0]
    for table in ("big.t", "bare.z"):
        expect(engine.query(f"SELECT max(b) AS b FROM {table}")["b"][0].as_py() == wanted, f"{table} is wrong")


def load_ripples_read_each_object_only_when_it_is_new(engine: RippleRun, client: pyarrow.fs.S3FileSystem) -> None:
    def drop(name: str, number: int) -> None:
        with client.open_output_stream(f"{BUCKET}/feed/{name}.csv") as out:
            out.write(f"n\n{number}\n".encode())

    def run() -> dict[str, tuple[str, int]]:
        command = [engine.binary, "run", str(engine.folder), "--root", engine.root, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        expect(done.returncode == 0, done.stderr)
        # A write takes time, and a table whose files were not read takes none.
        tables = json.loads(done.stdout)["ponds"][0]["tables"]
        return {table["table"]: ("read" if table["elapsed_ms"] else "left", table["rows"]) for table in tables}

    files = f'load = "s3://{BUCKET}/feed/*.csv"\npk = "n"'
    manifest = f'[pond]\nname = "feed"\n[ripples.once]\n{files}\nwrite = "append"\n[ripples.whole]\n{files}'
    (engine.folder / "pond.toml").write_text(manifest)
    drop("a", 1)
    expect(run() == {"once": ("read", 1), "whole": ("read", 1)}, "the first object was not loaded")
    expect(run() == {"once": ("left", 1), "whole": ("left", 1)}, "an unchanged object was read again")
    drop("b[1] %é", 2)
    client.delete_file(f"{BUCKET}/feed/a.csv")
    expect(run() == {"once": ("read", 2), "whole": ("read", 1)}, "a new object was not taken")
    drop("b[1] %é", 3)
    try:
        engine.call("run", engine.folder)
    except Refused as error:
        expect("has changed since it was appended" in str(error), f"a replaced object gave {error}")
    else:
        expect(False, "a replaced object was not refused")


def folders_load_as_other_tools_write_them(engine: RippleRun, client: pyarrow.fs.S3FileSystem) -> None:
    def put(key: str, contents: bytes) -> None:
        with client.open_output_stream(f"{BUCKET}/{key}") as out:
            out.write(contents)

    client.create_dir(f"{BUCKET}/hive/day=0")
    for number in range(200):
        put(f"hive/day={number % 4}/part-{number}.csv", f"n,item\n{number},pen\n".encode())
    for other in ("_SUCCESS", "_temporary/0/part-0.csv", "day=1/.part-1.csv.crc"):
        put(f"hive/{other}", b"n,item\n-1,wrong\n")
    for spelling in ("hive", "hive/", "hive/*", "hive/day=*/*", "hive/**/*.csv"):
        engine.call("load", "hive.t", f"s3://{BUCKET}/{spelling}", "--mode", "overwrite")
        totals = engine.query("SELECT count(*) AS n, sum(day)::BIGINT AS days FROM hive.t").to_pylist()
        expect(totals == [{"n": 200, "days": 300}], f"{spelling} gave {totals}")

    put("delta/_delta_log/0.json", b"{}")
    put("delta/day=1/part-0.parquet", b"PAR1")
    for spelling in ("delta", "delta/*/*.parquet", "delta/day=1/", "delta/day=1/part-0.parquet"):
        try:
            engine.call("load", "hive.delta", f"s3://{BUCKET}/{spelling}", "--mode", "overwrite")
        except Refused as error:
            expect("is a Delta table" in str(error), f"{spelling} gave {error}")
        else:
            expect(False, f"{spelling} was read as plain Parquet")


def bad_settings_are_errors_without_secrets(engine: RippleRun, _: pyarrow.fs.S3FileSystem) -> None:
    def refusal(root: str, **variables: str) -> str:
        command = [engine.binary, "query", "SELECT * FROM race.t", "--root", root]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
        expect(done.stderr.startswith("error[storage]"), f"{root} with {list(variables)}: {done.stderr}")
        return done.stderr

    expect("AWS_ACCESS_KEY_ID" in refusal(engine.root, AWS_ACCESS_KEY_ID=""), "no way forward without credentials")
    expect("wrongkey" not in refusal(engine.root, AWS_ACCESS_KEY_ID="wrongkey"), "a key was shown")
    refusal("s3://no-such-bucket/prefix")


def main(binary: str, weed: str, *scripts: str) -> int:
    checks = [
        racing_writers_lose_no_update,
        large_files_and_long_listings_work,
        load_ripples_read_each_object_only_when_it_is_new,
        folders_load_as_other_tools_write_them,
        bad_settings_are_errors_without_secrets,
    ]
    failed = 0
    with tempfile.TemporaryDirectory() as folder, server(weed, Path(folder)) as client:
        for check in checks:
            try:
                check(RippleRun(binary, Path(folder) / check.__name__), client)
            except (Mismatch, Refused) as error:
                failed += 1
                print(f"FAIL {check.__name__}: {error}", flush=True)
        print(f"{len(checks) - failed} passed, {failed} failed", flush=True)
        for script, *args in map(str.split, scripts):
            failed += subprocess.call([sys.executable, Path(__file__).with_name(script), binary, *args])
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
