"""Rows in and out, direct writes, and what a notebook shows."""

import sqlite3
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ripple_engine import BuildError, Catchment, DeltaError, InputError, QueryError, RippleWarning, agg, ripple

COLUMNS = {"id": [1, 2], "name": ["a", None]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: COLUMNS,
        lambda: [{"id": 2}, {"id": 1, "name": "a"}],
        lambda: pa.table(COLUMNS),
        lambda: pa.record_batch(COLUMNS),
        lambda: pa.table({"id": [0, 1, 2], "name": ["z", "a", None]}).slice(1).to_reader(1),
        lambda: pd.DataFrame({"id": [1, 5, 2, 6], "name": ["a", "x", None, "y"]}, index=[9, 3, 4, 1]).query("id < 3"),
        lambda: pd.DataFrame(COLUMNS).set_index("id"),
        lambda: pl.DataFrame(COLUMNS),
        lambda: pl.DataFrame(COLUMNS).cast({"name": pl.Categorical}),
        lambda: duckdb.sql("FROM (VALUES (1, 'a'), (2, NULL)) t(id, name)"),
    ],
)
def test_any_table_goes_in(catchment, make):
    assert catchment.load("shop.item", make(), pk="id")["item"].added == 2
    assert catchment.query("FROM shop.item ORDER BY id").to_arrow().to_pydict() == COLUMNS


def test_a_result_goes_out_to_any_library_and_can_be_read_again(catchment):
    catchment.load("shop.item", COLUMNS, pk="id")
    result = catchment.query("FROM item ORDER BY id", pond="shop")
    assert pa.table(result).to_pydict() == COLUMNS
    assert pl.DataFrame(result).to_dict(as_series=False) == COLUMNS
    assert result.to_polars().to_dict(as_series=False) == COLUMNS
    assert result.to_pandas()["id"].tolist() == [1, 2]
    assert duckdb.sql("SELECT count(*) FROM result a, result b").fetchall() == [(4,)]
    assert result.filter("id = 2").fetchall() == [(2, None)]
    assert not hasattr(result, "no_such_method")


def test_a_result_is_streamed(catchment):
    endless = catchment.query("FROM range(1000000000000000)")
    assert "the first 20 rows" in repr(endless)
    assert next(endless.batches()).num_rows > 0


def test_showing_a_result_takes_no_rows_from_it(catchment):
    result = catchment.query("FROM range(50000)")
    assert len({repr(result) for _ in range(2)}) == 1
    assert sorted(result.to_arrow()["range"].to_pylist()) == list(range(50000))


def test_a_failed_result_never_gives_a_part_of_its_rows(catchment):
    result = catchment.query("SELECT if(range = 7, 'x', '1')::INT FROM range(9)")
    for read in [repr, pa.table, lambda rows: rows.to_arrow()]:
        with pytest.raises((QueryError, pa.ArrowException), match="'x'"):
            read(result)
    with pytest.raises(QueryError, match="'x'"):
        catchment.load("shop.item", result, mode="overwrite")


@pytest.mark.parametrize(
    "value",
    [
        "it's; --",
        None,
        True,
        -7,
        10**30,
        0.1,
        Decimal("-12.50"),
        b"\x00'\\",
        date(2026, 2, 3),
        time(4, 5, 6),
        datetime(2026, 2, 3, 4, 5, 6, 7),
        datetime(2026, 2, 3, 4, 5, tzinfo=timezone(timedelta(hours=2))),
    ],
)
def test_a_parameter_comes_back_as_it_was(catchment, value):
    assert catchment.query("SELECT $1 AS v", [value]).to_pylist() == [{"v": value}]


def test_intervals_and_uuids_are_parameters_too(catchment):
    sql = "SELECT epoch($1) AS seconds, $2::VARCHAR AS id"
    found = catchment.query(sql, [timedelta(seconds=-1.5), UUID(int=1)]).to_pylist()
    assert found == [{"seconds": -1.5, "id": str(UUID(int=1))}]


def test_a_generator_is_read_on_the_callers_thread_and_keeps_its_exception(catchment, rows):
    database = sqlite3.connect(":memory:")

    def batches(fails):
        yield pa.record_batch({"id": list(database.execute("SELECT 1").fetchone())})
        if fails:
            raise ConnectionResetError("the feed closed")

    schema = pa.schema({"id": pa.int64()})
    with pytest.raises(ConnectionResetError):
        catchment.load("shop.item", pa.RecordBatchReader.from_batches(schema, batches(True)), pk="id")
    assert catchment.tables() == []
    catchment.load("shop.item", pa.RecordBatchReader.from_batches(schema, batches(False)), pk="id")
    assert rows("FROM shop.item") == [(1,)]


def test_a_stream_is_not_read_again_after_a_conflict(catchment, rows):
    def batches():
        Catchment(wait="0s").load("shop.item", {"id": [7]}, pk="id")
        yield pa.record_batch({"id": [1]})

    with pytest.raises(InputError, match="twice"):
        catchment.load("shop.item", pa.RecordBatchReader.from_batches(pa.schema({"id": "int64"}), batches()), pk="id")
    assert rows("FROM shop.item") == [(7,)]


def test_a_load_with_no_mode_never_removes_rows_in_silence(catchment):
    with pytest.raises(BuildError, match="new table"):
        catchment.load("shop.item", COLUMNS)
    catchment.load("shop.item", COLUMNS, pk="id")
    with pytest.warns(RippleWarning, match="whole new state") as caught:
        catchment.load("shop.item", {"id": [1], "name": ["a"]})
    assert caught[0].filename == __file__
    catchment.load("shop.item", COLUMNS, mode="upsert")
    with pytest.raises(BuildError, match="upserts"):
        catchment.load("shop.item", {"id": [3], "name": ["c"]})
    with pytest.raises(BuildError, match="not a mode"):
        catchment.load("shop.item", COLUMNS, mode="replace")


def test_files_are_loaded_with_the_commands_options(catchment, rows, tmp_path):
    (tmp_path / "-a.csv").write_text("id|zip\n1|1200\n")
    catchment.load("shop.store", "-a.csv", pk=["id"], delimiter="|", types={"zip": "VARCHAR"}, retain_t=timedelta(1))
    assert rows("FROM shop.store") == [(1, "1200")]
    with pytest.raises(BuildError, match="delimiter"):
        catchment.load("shop.store", [tmp_path / "-a.csv"], delimeter="|")
    with pytest.raises(InputError, match=r"b\.csv"):
        catchment.load("shop.store", "b.csv")


def test_direct_writes_reach_a_reader_as_one_net_change(catchment):
    def read(pond):
        delta = pond.read_delta("shop.item")
        seen.append([delta.is_full, delta.is_empty(), delta.upserts.to_pylist(), delta.deletes.to_pylist()])
        assert delta.zset.columns == ["id", "name", "_duckstring_d"]

    seen = []
    first = catchment.load("shop.item", {"id": [1], "name": ["a"]}, pk="id")
    catchment.run("mirror", read)
    with catchment.begin("shop") as pond:
        assert pond.upsert("item", {"id": [2, 3], "name": ["b", "c"]})
        assert pond.delete("item", {"id": [1]})
        assert pond.apply_zset("item", {"id": [3], "name": ["c"], "_duckstring_d": [-1]})
        assert not pond.merge_table("item", {"id": [2], "name": ["b"]})
        with pytest.raises(DeltaError, match="id = 2"):
            pond.merge_table("item", {"id": [2, 2], "name": ["b", "c"]})
        assert pond.read_table("item", as_of=first.stamp).to_pylist() == [{"id": 1, "name": "a"}]
        pond.set_note("offset", "17")
        began = pond.f
    assert pond.report.stamp == began
    catchment.run("mirror", read)
    catchment.run("mirror", read)
    a, b = {"id": 1, "name": "a"}, {"id": 2, "name": "b"}
    assert seen == [[True, False, [a], []], [False, False, [b], [a]], [False, True, [], []]]
    with catchment.begin("shop") as pond:
        assert (pond.note("offset"), pond.count_table("item"), pond.sources_changed()) == ("17", 1, False)


def test_append_table_raises_on_a_conflict_or_drops_it(catchment, rows):
    with catchment.begin("shop") as pond:
        pond.append_table("log", {"id": [1], "v": [1]}, pk="id")
        with pytest.raises(DeltaError):
            pond.append_table("log", {"id": [1], "v": [2]})
        assert pond.append_table("log", {"id": [1, 2, 2], "v": [2, 3, 4]}, fail_on_conflict=False)
        with pytest.raises(DeltaError, match="`v`"):
            pond.append_table("log", {"id": [9]}, fail_on_conflict=False)
    assert rows("FROM shop.log") == [(1, 1), (2, 3)]


def test_a_run_that_raises_commits_nothing_and_frees_its_pond(catchment, tmp_path):
    def broken(pond):
        pond.write_table("item", COLUMNS)
        raise LookupError("mine")

    with pytest.raises(LookupError, match="mine") as raised:
        catchment.run("shop", broken)
    assert raised.traceback[-1].name == "broken"
    with pytest.raises(LookupError), catchment.begin("shop") as pond:
        broken(pond)
    with pytest.raises(BuildError, match="aborted"):
        pond.commit()
    assert list(tmp_path.rglob("*.parquet")) == []
    assert [run.kind for run in catchment.failed_runs("shop")] == ["build"]
    Catchment(wait="1h").load("shop.item", COLUMNS, pk="id")


def test_ripples_run_after_their_parents_and_again_after_a_conflict(catchment):
    calls = []

    @ripple
    def first(pond):
        calls.append("first")
        pond.write_table("a", COLUMNS)

    @ripple(parents=[first], name="last")
    def second(pond):
        calls.append("second")
        if len(calls) == 2:
            Catchment(wait="0s").load("shop.other", COLUMNS, pk="id")

    assert catchment.run("shop", second).version == 2
    assert calls == ["first", "second"] * 2
    with pytest.raises(BuildError, match="`absent`"):
        catchment.run("shop", ripple(parents="absent")(lambda pond: None))
    with pytest.raises(BuildError, match="cannot commit"):
        catchment.run("shop", lambda pond: pond.commit())

    async def never_awaited(pond): ...

    with pytest.raises(BuildError, match="plain function"):
        catchment.run("shop", never_awaited)


def test_explain_verify_compact_and_drop(shop):
    def units(pond):
        pond.trickle("orders.order_line").aggregate("store_id", units=agg.sum("quantity")).merge("units")

    explained = shop.explain("sales", units)["units"]
    assert (explained.reason, bool(explained.operators), shop.tables("sales")) == ("first_run", True, [])
    shop.run("sales", units)
    assert shop.verify("sales", units)["units"].verdict == {"result": "matches"}
    assert shop.run("sales", units, ivm=False)["units"].reason == "ivm_off"
    assert shop.compact("sales", grace=timedelta(0)).pond == "sales"
    assert shop.history("sales")[0]["units"].added == 2
    assert [shop.drop("sales.units"), shop.drop("sales.units"), shop.ponds()] == [True, False, ["catalog", "orders"]]


def test_what_a_notebook_shows_keeps_text_as_text(catchment):
    report = catchment.load("shop.item", {"id": [1], "<i>": ["<b>\x1b[2J"]}, pk="id")
    result = catchment.query("FROM shop.item")
    assert repr(result) == "id  <i>\n 1  <b>\\x1b[2J\n(1 row)"
    with catchment.begin("sales") as pond:
        builder = pond.trickle("shop.item")
        for shown in [result, builder, catchment.table_info("shop.item")]:
            assert "&lt;i&gt;" in shown._repr_html_()
            assert "<b>" not in shown._repr_html_()
        assert "nothing" in repr(builder.filter("nothing"))
    for shown in [report, catchment.tables(), catchment.history("shop")]:
        assert "item" in repr(shown)
        assert "item</td>" in shown._repr_html_()
