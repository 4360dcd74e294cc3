"""Folds and scalar functions that are written in Python."""

import pickle
from collections import deque
from datetime import datetime
from decimal import Decimal
from io import BytesIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ripple_engine import BuildError, QueryError, acc, agg, function
from ripple_engine._fingerprint import fingerprint
from ripple_engine._fold import _StateReader


def add_line(shop, order_id, quantity=5):
    line = {"order_id": order_id, "product_id": 0, "store_id": 0, "quantity": quantity}
    shop.load("orders.order_line", [line | {"ordered_at": datetime.fromisoformat("2027-01-01")}], mode="upsert")


def scanning(metric, terminal="merge"):
    def running(pond):
        lines = pond.trickle("orders.order_line").along("order_id").accumulate("store_id", before=acc.count(), v=metric)
        getattr(lines, terminal)("running", pk="order_id")

    return running


@pytest.mark.parametrize("terminal", ["merge", "append"])
def test_a_scan_continues_from_its_stored_state(shop, rows, terminal):
    calls = []

    def step(state, row):
        calls.append(row["order_id"])
        recent, (total, _) = state["recent"], state["pair"]
        recent.append(row["quantity"])
        assert isinstance(state["pair"], tuple)
        return {"recent": recent, "pair": (total + Decimal("0.1"), row["ordered_at"])}, sum(recent) + total

    running = scanning(
        acc.scan(step, {"recent": deque(maxlen=2), "pair": (Decimal(0), None)}, "DECIMAL(9,1)"), terminal
    )
    shop.run("sales", running)
    for order_id in [100, 101]:
        add_line(shop, order_id)
        calls.clear()
        assert shop.run("sales", running)["running"].strategy == "incremental"
    # A merge starts from a checkpoint, which a group this short does not have.
    assert calls == [101] or terminal == "merge"
    window = "OVER (PARTITION BY store_id ORDER BY order_id"
    wanted = f"SELECT order_id, sum(quantity) {window} ROWS 1 PRECEDING) + 0.1 * (row_number() {window}) - 1)"
    assert sorted(rows("SELECT order_id, v FROM sales.running")) == sorted(rows(f"{wanted} FROM orders.order_line"))


def test_reduce_folds_a_changed_group_again_and_verifies(shop, rows):
    def digits(pond):
        path = agg.reduce(lambda text, row: (text + str(row["quantity"]),) * 2, "", dtype="VARCHAR")
        listed = agg.reduce(
            lambda seen, row: (seen, seen.append(row["quantity"]) or seen), [], dtype=pa.list_(pa.int8())
        )
        lines = pond.trickle("orders.order_line").filter("order_id < 6").along("order_id")
        lines.aggregate("store_id", path=path).merge("digits")
        lines.aggregate("store_id", path=listed).merge("listed")

    shop.run("sales", digits)
    add_line(shop, 2, quantity=9)
    assert shop.run("sales", digits)["digits"].strategy == "incremental"
    assert rows("FROM sales.digits") == [(0, "192"), (1, "213")]
    assert rows("FROM sales.listed") == [(0, [1, 9, 2]), (1, [2, 1, 3])]
    assert shop.verify("sales", digits)["digits"].verdict == {"result": "matches"}


def test_an_edit_to_a_fold_or_to_what_it_names_recomputes_its_table(shop, rows):
    def scaled(rates, init=0):
        return scanning(acc.scan(lambda n, row: (n, n + row["quantity"] * rates["unit"]), init))

    reasons = [shop.run("sales", edit)["running"].reason for edit in [scaled({"unit": 1}), scaled({"unit": 1})]]
    assert reasons == ["first_run", None]
    for edit, first in [(scaled({"unit": 2}), 2), (scaled({"unit": 2}, init=1), 3)]:
        assert shop.run("sales", edit)["running"].reason == "definition_changed"
        assert rows("SELECT v FROM sales.running WHERE order_id = 0") == [(first,)]


@pytest.mark.parametrize(
    ("fold", "cause", "message"),
    [
        (
            lambda state, row: (state, 1 / row["order_id"]),
            ZeroDivisionError,
            r"the fold `v` failed.*test_functions\.py",
        ),
        (lambda state, row: 1, TypeError, r"must return \(state, output\)"),
        (lambda state, row: (object(), 1), TypeError, "cannot hold a object"),
        (lambda state, row: (state, 1.5), ValueError, "not a whole number"),
    ],
)
def test_a_faulty_fold_fails_the_run_with_its_own_exception(shop, fold, cause, message):
    with pytest.raises(QueryError, match=message) as raised:
        shop.run("sales", scanning(acc.scan(fold, 0, "BIGINT"), "append"))
    assert isinstance(raised.value.__cause__, cause)
    assert shop.tables("sales") == []


def test_a_stored_state_cannot_name_a_function():
    with pytest.raises(pickle.UnpicklingError, match="no state may hold"):
        _StateReader(BytesIO(pickle.dumps(print))).load()


@pytest.mark.parametrize(
    "double",
    [
        lambda n: pc.multiply(n, 2).cast("int16"),
        lambda n: np.asarray(n) * 2,
        lambda n: n.to_pandas() * 2,
        lambda n: pl.Series(n) * 2,
        lambda n: [value * 2 for value in n.to_pylist()],
    ],
)
def test_a_function_may_return_any_kind_of_array(catchment, double):
    catchment.register(function("BIGINT", pa.int64(), name="twice")(double))
    # Polars holds the GIL while it reads, and the function needs it on another thread.
    assert pl.DataFrame(catchment.query("SELECT twice(range) AS n FROM range(3)"))["n"].to_list() == [0, 2, 4]


def doubled(pond):
    pond.trickle("orders.order_line").select("order_id, scale(quantity) AS n").merge("doubled", pk="order_id")
    pond.query("SELECT count(*) AS n FROM orders.order_line").merge("lines")


def test_a_function_runs_on_the_change_and_an_edit_rebuilds_only_its_callers(shop, rows):
    sizes, settings = [], {"factor": 2}

    def scale(n):
        sizes.append(len(n))
        return pc.multiply(n, settings["factor"])

    shop.register(function(["BIGINT"], "BIGINT")(scale))
    shop.run("sales", doubled)
    add_line(shop, 100)
    sizes.clear()
    assert shop.run("sales", doubled)["doubled"].strategy == "incremental"
    assert set(sizes) == {1}

    settings["factor"] = 3
    report = shop.run("sales", doubled)
    assert (report["doubled"].reason, report["lines"].strategy) == ("definition_changed", "unchanged")
    assert rows("SELECT n FROM sales.doubled WHERE order_id = 100") == [(15,)]
    shop.register(function(["BIGINT"], "BIGINT", version=2)(scale))
    assert shop.run("sales", doubled)["doubled"].reason == "definition_changed"


def test_a_function_that_changes_its_mind_is_an_error(shop, rows, tmp_path):
    file = tmp_path / "factor"
    shop.register(function("BIGINT", "BIGINT", name="scale")(lambda n: pc.multiply(n, int(file.read_text()))))
    file.write_text("2")
    shop.run("sales", doubled)
    before = rows("FROM sales.doubled")
    file.write_text("3")
    add_line(shop, 1)
    with pytest.raises(QueryError, match="scale"):
        shop.run("sales", doubled)
    assert rows("FROM sales.doubled") == before


def test_a_functions_exception_names_the_row_and_try_makes_it_null(shop, rows):
    shop.register(function("BIGINT", "DOUBLE", name="inverse")(lambda n: [1 / (v - 7) for v in n.to_pylist()]))
    with pytest.raises(QueryError, match=r"ZeroDivisionError.*order_id = 7") as raised:
        shop.run("sales", lambda pond: pond.query("SELECT *, inverse(order_id) FROM orders.order_line").merge("t"))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert rows("SELECT TRY(inverse(range)) FROM range(7, 9)") == [(1.0,), (None,)]
    with pytest.raises(BuildError, match="unknown type"):
        function("NUMBER", "DOUBLE")(abs)


SOURCE = """
import functools, re
import pyarrow.compute as pc
RATES = {"a": 1}
CODES = {"x", "y", "z"}
PATTERN = re.compile("a+")
UNUSED = 1

class Tax:
    share = 0.2
    def apply(self, n): return n * self.share + 1

@functools.lru_cache
def helper(n, bonus=0): return n + bonus + 10

def fold(state, row):
    # A comment.
    return fold, [helper(RATES[k]) for k in CODES if PATTERN.match(k)], Tax().apply(2), pc.add
"""


@pytest.mark.parametrize(
    ("old", "new", "is_noticed"),
    [
        ("# A comment.", "# Another.\n\n    # And more.", False),
        ("UNUSED = 1", "UNUSED = 2", False),
        ('"x", "y", "z"', '"z", "y", "x"', False),
        ('"a": 1', '"a": 1.0', True),
        ('"z"', '"w"', True),
        ("a+", "a*", True),
        ("0.2", "0.3", True),
        ("share + 1", "share - 1", True),
        ("bonus=0", "bonus=1", True),
        ("+ 10", "+ 11", True),
        ("pc.add", "pc.subtract", True),
    ],
)
def test_which_edits_are_noticed(old, new, is_noticed):
    def hashed(source):
        scope = {"__name__": "mine"}
        exec(source, scope)  # noqa: S102
        return fingerprint(scope["fold"])

    assert (hashed(SOURCE) != hashed(SOURCE.replace(old, new))) == is_noticed


def test_an_edit_is_noticed_in_a_package_that_is_installed(terminal):
    code = """
        import sys
        sys.path.insert(0, "site-packages")
        import mine
        from ripple_engine._fingerprint import fingerprint
        print(fingerprint(mine.fold).hex())
    """
    hashes = []
    for rate in [1, 1, 22]:
        source = f"RATE = {{'a', 'b', 'c', {rate}}}\ndef fold(state, row): return state, RATE"
        terminal.write("site-packages/mine.py", source)
        hashes.append(terminal.script(code).communicate()[0])
    assert hashes[0] == hashes[1] != hashes[2]
