"""Ponds with Python in them, under the package's `ripple-run`."""

import signal

import pyarrow.parquet as pq
import pytest

from ripple_engine import BuildError

UNITS = """
    @ripple
    def units(pond):
        print("this must not reach standard output")
        pond.trickle("orders.order_line").aggregate("store_id", units=agg.sum("quantity")).merge("units")
"""


def test_the_template_passes_its_tests_and_runs_locally(terminal):
    terminal.ok("pond", "init", "--python", "orders")
    tested = terminal.call("pond", "test", "orders")
    assert (tested.returncode, tested.stderr) == (0, ""), tested.stdout
    assert "hydrate" in terminal.fails("pond", "run", "orders")
    terminal.ok("pond", "hydrate", "orders")
    terminal.ok("pond", "run", "orders")
    assert "kitchen" in terminal.ok("puddle", "show", "category_revenue", "--dir", "orders")


def test_the_command_line_is_whole(terminal):
    assert terminal.ok("--version").startswith("ripple-run ")
    assert "_ripple-run" in terminal.ok("completions", "bash").replace("__", "-")
    assert terminal.call("run", "--no-such-flag").returncode == 2
    assert terminal.fails("query", "FROM nowhere").startswith("error[query]")


def test_a_pond_with_no_python_imports_nothing_slow(terminal):
    terminal.write("pond.toml", '[pond]\nname = "p"\n[ripples.one]\nquery = "SELECT 1 AS n"')
    code = """
        import sys
        before = set(sys.modules)
        from ripple_engine.__main__ import main
        sys.argv = ["ripple-run", "run"]
        print(main(), sorted(set(sys.modules) - before - {"atexit"}))
    """
    assert (
        terminal.script(code).communicate()[1]
        == "0 ['ripple_engine', 'ripple_engine.__main__', 'ripple_engine._native']\n"
    )


def test_run_explain_and_verify(shop, terminal):
    terminal.pond(UNITS)
    terminal.write("sales/src/puddles.py", "raise SystemExit('only local runs may import this')")
    assert terminal.strategies("explain", "sales") == {"units": "first_run"}
    assert terminal.strategies("run", "sales") == {"units": "first_run"}
    shop.load("orders.order_line", {"order_id": [3]}, mode="delete")
    assert terminal.strategies("run", "sales") == {"units": "incremental"}
    assert "units: matches" in terminal.ok("verify", "sales")
    assert shop.run_project("sales")["units"].strategy == "unchanged"


def test_python_and_toml_ripples_read_each_other_in_order(shop, terminal, rows):
    code = """
        import time

        @ripple
        def enrich(pond):
            time.sleep(0.3)
            bonus = pond.read_table("bonus").to_pylist()[0]["n"]
            pond.trickle("big").mutate(paid=f"twice(quantity) + {bonus}").merge("paid", pk="order_id")

        @ripple(parents="total")
        def copy(pond):
            pond.write_table("copy", pond.read_table("total"))

        @function("BIGINT", "BIGINT")
        def twice(n):
            return [2 * value for value in n.to_pylist()]
    """
    toml = """
        [ripples.total]
        query = "SELECT twice(sum(paid)::BIGINT) AS n FROM paid"
        [ripples.big]
        query = "FROM orders.order_line WHERE order_id < 2"
        [static.bonus]
        path = "bonus.csv"
    """
    terminal.pond(code, toml)
    for bonus, total in [(0, 12), (100, 412)]:
        terminal.write("sales/bonus.csv", f"n\n{bonus}\n")
        terminal.ok("run", "sales")
        assert rows("FROM sales.copy") == [(total,)]
    terminal.pond(UNITS, "[ripples.units]\nquery = 'SELECT 1'")
    assert "`units` is defined twice" in terminal.fails("run", "sales")


def test_a_read_that_could_be_stale_is_refused(shop, terminal):
    terminal.pond(UNITS)
    terminal.ok("run", "sales")
    terminal.pond(UNITS + "\n    @ripple\n    def copy(pond): pond.write_table('copy', pond.read_table('units'))")
    assert 'add "units" to the `parents` of `copy`' in terminal.fails("run", "sales")


def test_independent_ripples_run_side_by_side(catchment, terminal):
    code = """
        import threading
        both = threading.Barrier(2, timeout=60)
        for name in "ab":
            ripple(name=name)(lambda pond, name=name: pond.write_table(name, {"n": [both.wait()]}))
    """
    terminal.pond(code)
    assert terminal.strategies("run", "sales") == {"a": "first_run", "b": "first_run"}


def test_an_exception_shows_the_users_traceback_and_commits_nothing(shop, terminal):
    code = """
    def helper(prices):
        return prices["kettle"]

    @ripple(parents=[units])
    def broken(pond):
        helper({})

    @ripple
    def endless(pond):
        while True:
            pass
    """
    terminal.pond(UNITS + code)
    message = terminal.fails("run", "sales")
    assert "error[build]: Ripple `sales.broken`: KeyError: 'kettle'" in message
    assert 'in helper\n    return prices["kettle"]' in message
    assert "ripple_engine" not in message
    assert shop.tables("sales") == []
    with pytest.raises(KeyError):
        shop.run_project("sales", only="+broken")
    report = shop.run_project("sales", only="+broken", keep_going=True)
    assert (report["units"].rows, type(report.failure.__cause__)) == (2, KeyError)


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("def broken(:", ["error[build]", "SyntaxError", "pond.py"]),
        ("from duckstring import ripple", ["import from `ripple_engine`"]),
        ("@ripple\ndef r(pond): pond.trickle('crm.person').count()", ["error[build]", "[sources]", "line 3"]),
        ("@ripple\ndef r(pond): pond.merge_table('t', {'id': [1, 1]}, pk='id')", ["error[delta]", "id = 1"]),
        ("@ripple\ndef r(pond): raise SystemExit(0)", ["SystemExit"]),
        ("@ripple(parents='absent')\ndef r(pond): ...", ["`absent`"]),
    ],
)
def test_faults_are_named(terminal, code, wanted):
    terminal.pond(code)
    message = terminal.fails("run", "sales")
    assert [text for text in wanted if text not in message] == [], message


def test_each_pond_has_its_own_modules_and_an_edit_to_one_is_noticed(shop, terminal, rows):
    code = """
        import helpers

        @ripple
        def running(pond):
            import lib.late
            scan = acc.scan(lambda n, row: (n, helpers.rate() + lib.late.N + len({"a", "b"} & {"a", "c"})), 0)
            pond.trickle("catalog.product").along("product_id").accumulate(v=scan).merge("running", pk="product_id")
    """
    for name, rate in [("one", 1), ("two", 2)]:
        terminal.pond(code, name=name)
        terminal.write(f"{name}/src/helpers.py", f"def rate(): return {rate}")
        terminal.write(f"{name}/src/lib/late.py", f"N = {rate}0")
    terminal.ok("run", "one", "two")
    assert rows("SELECT v FROM one.running UNION SELECT v FROM two.running") == [(12,), (23,)]
    assert terminal.strategies("run", "one") == {"running": "unchanged"}
    assert shop.run_project("one")["running"].strategy == "unchanged"
    terminal.write("one/src/helpers.py", "def rate(): return 5")
    assert shop.run_project("one")["running"].reason == "definition_changed"


def test_watch_runs_after_an_edit_and_outlives_a_broken_one(shop, terminal):
    terminal.pond(UNITS.replace('print("this must not reach standard output")', ""))
    watch = terminal.start(*terminal.COMMAND, "run", "sales", "--watch", "--interval", "50ms", "--json")
    try:
        assert "first_run" in watch.stdout.readline()
        terminal.write("new.py", "from ripple_engine import *\n@ripple\ndef units(pond): 1 / 0")
        (terminal.folder / "new.py").replace(terminal.folder / "sales/src/pond.py")
        assert any("ZeroDivisionError" in line for line in watch.stderr)
        terminal.pond(UNITS.replace("agg.sum", "agg.max"))
        assert any("definition_changed" in line for line in watch.stdout)
        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 130
    finally:
        watch.kill()


def test_puddles_in_their_three_shapes_and_the_self_puddle(shop, terminal, monkeypatch):
    code = """
        @ripple
        def count(pond):
            sizes = [pond.count_table(name) for name in ["orders.order_line", "catalog.product", "crm.a", "crm.b", "crm.c"]]
            pond.append_table("log", {"n": sizes})

        @ripple(parents=[count])
        def total(pond):
            pond.query("SELECT sum(n)::BIGINT AS n FROM log").merge("total")
    """
    puddles = """
        from ripple_engine import puddle

        @puddle("orders.order_line")
        def lines(p):
            p.write_table(p.catchment().get())

        @puddle("catalog.product", pk="id")
        def products(p):
            return "~/sample.csv"

        @puddle("crm")
        def crm(p):
            p.write_table("a", p.con.sql("FROM range(3)"), write="append")
            p.write_table("b", p.catchment("../catchment").query("FROM product", pond="catalog"))
            p.con.sql("FROM range(5)").write_parquet(str(p.path / "c.parquet"))

        @puddle("sales.log")
        def before(p):
            return p.con.sql("SELECT 1000::BIGINT AS n")
    """
    terminal.pond(code, sources=["orders", "catalog", "crm"])
    terminal.write("sales/src/puddles.py", puddles)
    terminal.write("sample.csv", "id\n1\n2\n")
    monkeypatch.setenv("HOME", str(terminal.folder))
    assert "crm.*" in terminal.ok("puddle", "ls", "sales")
    terminal.ok("pond", "hydrate", "sales")
    assert "not hydrated" not in terminal.ok("puddle", "ls", "sales")
    for only in [[], [], ["--ripple", "total"], ["--ripple", "total"], ["--ripple", "count"]]:
        terminal.ok("pond", "run", "sales", *only)
        assert pq.read_table("sales/puddles/out/total.parquet").to_pylist() == [{"n": 1000 + 40 + 2 + 3 + 4 + 5}]


@pytest.mark.parametrize(
    ("puddle", "wanted"),
    [
        ('puddle("crm.person")(lambda p: {"a": [1]})', "neither in [sources]"),
        ('puddle("orders.line")(lambda p: None)', "gave no rows"),
        ('puddle("orders")(lambda p: {"a": [1]})', "name each table"),
        ('puddle("orders")(lambda p: p.write_table("../up", {"a": [1]}))', "../up"),
        ('puddle("orders.line")(lambda p: "absent.csv")', "error[input]"),
    ],
)
def test_a_faulty_puddle_is_named(terminal, puddle, wanted):
    terminal.pond("")
    terminal.write("sales/src/puddles.py", f"from ripple_engine import puddle\n{puddle}")
    assert wanted in terminal.fails("pond", "hydrate", "sales")
    assert list(terminal.folder.rglob("*.parquet")) == []


def test_a_folder_with_no_pond_is_an_error(catchment):
    with pytest.raises(BuildError, match=r"no pond\.toml"):
        catchment.run_project()
