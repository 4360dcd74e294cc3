"""Delta tables in and out, with `deltalake` as the other party."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from ripple_engine import BuildError, ripple


def published(location):
    return sorted(tuple(row.values()) for row in DeltaTable(location).to_pyarrow_table().to_pylist())


def test_a_change_goes_from_one_delta_table_to_another(catchment, tmp_path):
    write_deltalake("in", pa.table({"id": [1, 2, 3], "n": [10, 20, 30]}))

    @ripple(publish_delta="out")
    def events(pond):
        pond.load_delta("events", tmp_path / "in", pk="id")

    assert catchment.run("lake", events).published[0].added == 3
    DeltaTable("in").delete("id = 2")
    report = catchment.run("lake", events)
    assert (report["events"].strategy, report["events"].removed) == ("incremental", 1)
    assert published("out") == [(1, 10), (3, 30)]

    assert catchment.publish_delta("lake.events", "out").version == report.published[0].version
    with pytest.raises(BuildError, match="did not create"):
        catchment.publish_delta("lake.events", "in")


def test_a_project_publishes_only_from_real_runs(catchment, terminal):
    code = """
        @ripple(publish_delta="out")
        def numbers(pond):
            pond.merge_table("numbers", {"n": [1, 2]}, pk="n")
    """
    terminal.pond(code, sources=[])
    terminal.ok("pond", "run", "sales")
    assert not (terminal.folder / "sales/out").exists()
    assert catchment.run_project("sales").published[0].version == 0
    assert published("sales/out") == [(1,), (2,)]
