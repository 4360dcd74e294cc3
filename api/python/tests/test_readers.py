"""Reading outside a run: `get`, `changes` and `next_commit`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

from ripple_engine import Catchment


def test_a_row_is_found_by_its_pk(tmp_path):
    catchment = Catchment(tmp_path)
    row = {"day": date(2026, 1, 31), "shop": "it's", "sold": 3}
    catchment.load("shop.sale", [row], pk=["day", "shop"])
    assert catchment.get("shop.sale", (date(2026, 1, 31), "it's")) == row
    assert catchment.get("shop.sale", ("2026-02-01", "it's")) is None


def test_a_reader_waits_for_a_commit_and_gets_its_change(tmp_path):
    catchment = Catchment(tmp_path)
    catchment.load("shop.item", {"id": [1, 2], "price": [10, 20]}, pk="id")
    delta, seen = catchment.changes("shop.item")
    assert (delta.is_full, seen) == (True, catchment.version("shop"))
    assert catchment.next_commit("shop", seen, timeout="10ms") == seen

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(catchment.next_commit, "shop", seen)
        catchment.load("shop.item", {"id": [2], "price": [21]}, mode="upsert")
        assert waiting.result() == seen + 1
    delta, _ = catchment.changes("shop.item", seen)
    assert (delta.is_full, delta.upserts.to_pylist()) == (False, [{"id": 2, "price": 21}])
