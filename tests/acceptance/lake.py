"""Delta tables for the tests, in a folder or in the bucket, with `deltalake` as the other party."""

import json
import os
import struct
import uuid
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs
from check import expect, rows_of
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyroaring import BitMap64

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
VECTOR_MAGIC = 1681511377


def z85(data: bytes) -> str:
    padded = data + bytes(-len(data) % 4)
    words = [int.from_bytes(padded[at : at + 4]) for at in range(0, len(padded), 4)]
    return "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def expect_same(got: pa.Table, wanted: pa.Table, what: str) -> None:
    """Compares the columns' names and the rows, in any order."""
    expect(sorted(got.column_names) == sorted(wanted.column_names), f"{what} has the columns {got.column_names}")
    got_rows, wanted_rows = (Counter(map(repr, rows_of(t.select(wanted.column_names)))) for t in (got, wanted))
    extra, missing = list(got_rows - wanted_rows)[:3], list(wanted_rows - got_rows)[:3]
    expect(got_rows == wanted_rows, f"{what} has {extra} and lacks {missing}")


class Lake:
    """The location of one Delta table, which need not exist yet."""

    def __init__(self, folder: Path, name: str) -> None:
        bucket = os.environ.get("ACCEPTANCE_BUCKET")
        self.location = f"{bucket}/{folder.name}-lake/{name}" if bucket else str(folder / "lake" / name)
        self.path = self.location.removeprefix("s3://")
        self.options: dict[str, str] | None = None
        self.store: pyarrow.fs.FileSystem = pyarrow.fs.LocalFileSystem()
        if bucket:
            names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_ENDPOINT_URL")
            key, secret, region, endpoint = (os.environ[name] for name in names)
            self.options = {name: os.environ[name] for name in names} | {"AWS_ALLOW_HTTP": "true"}
            self.store = pyarrow.fs.S3FileSystem(
                access_key=key, secret_key=secret, region=region, endpoint_override=endpoint
            )

    def table(self, version: int | None = None) -> DeltaTable:
        return DeltaTable(self.location, version=version, storage_options=self.options)

    def write(self, rows: pa.Table, mode: Any = "append", **options: Any) -> None:
        write_deltalake(self.location, rows, mode=mode, storage_options=self.options, **options)

    def read(self, version: int | None = None) -> pa.Table:
        """Its rows, by the most usual call. That refuses a table with deletion vectors."""
        return self.table(version).to_pyarrow_table()

    def query(self, sql: str = "SELECT * FROM t") -> pa.Table:
        return pa.table(QueryBuilder().register("t", self.table()).execute(sql).read_all())

    def files(self, folder: str = "") -> dict[str, int]:
        """The size of each file directly in `folder`, by name."""
        selector = pyarrow.fs.FileSelector(f"{self.path}/{folder}".rstrip("/"), allow_not_found=True)
        return {found.base_name: found.size for found in self.store.get_file_info(selector) if found.is_file}

    def get(self, name: str) -> bytes:
        with self.store.open_input_file(f"{self.path}/{name}") as file:
            return file.read()

    def put(self, name: str, data: bytes) -> None:
        if not self.options:
            Path(self.path, name).parent.mkdir(parents=True, exist_ok=True)
        with self.store.open_output_stream(f"{self.path}/{name}") as file:
            file.write(data)

    def delete(self, name: str) -> None:
        self.store.delete_file(f"{self.path}/{name}")

    def actions(self, version: int, kind: str) -> list[dict]:
        lines = map(json.loads, self.get(f"_delta_log/{version:020}.json").splitlines())
        return [action[kind] for action in lines if kind in action]

    def commit(self, *actions: dict) -> None:
        """Writes the next version by hand."""
        self.put(f"_delta_log/{self.table().version() + 1:020}.json", "\n".join(map(json.dumps, actions)).encode())

    def deletion_vector(self, rows: list[int], inline: bool) -> dict:
        """Stores a deletion vector, which `deltalake` cannot do, and returns its descriptor."""
        data = struct.pack("<I", VECTOR_MAGIC) + BitMap64(rows).serialize()
        sizes = {"sizeInBytes": len(data), "cardinality": len(rows)}
        if inline:
            return {"storageType": "i", "pathOrInlineDv": z85(data)} | sizes
        name = uuid.uuid4()
        framed = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
        self.put(f"deletion_vector_{name}.bin", framed)
        return {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1} | sizes
