"""Threads, Ctrl-C and `fork`. The work here is endless, so a failure shows as a test that never ends."""

import multiprocessing
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from ripple_engine import BuildError, Catchment

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

ENDLESS = {
    "query": "catchment.query('SELECT sum(range % 7) FROM range(1000000000000000)').to_arrow()",
    "load": "pond.write_table('t', catchment.query('FROM range(1000000000000000)'))",
    "terminal": """pond.query(
        'SELECT sum(a.n * b.n % 7) FROM src.n a, src.n b, src.n c WHERE a.n + b.n != c.n').merge('t')""",
    "fold": "pond.trickle('src.n').along('n').accumulate(v=acc.scan(spin, 0)).merge('t', pk='n')",
}


@pytest.mark.parametrize("work", ENDLESS)
@pytest.mark.parametrize("goes_on", [False, True])
def test_ctrl_c_stops_the_work_and_leaves_nothing(catchment, terminal, work, goes_on):
    catchment.load("src.n", {"n": range(5000)}, pk="n")
    code = f"""
import os, signal, threading
from ripple_engine import Catchment, acc

def spin(state, row):
    return state, sum(range(300000))

catchment = Catchment(wait="1h")
# This thread needs the GIL while the engine works.
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    with catchment.begin("sales") as pond:
        {ENDLESS[work]}
except KeyboardInterrupt:
    if not {goes_on and work != "fold"}:
        raise
    catchment.begin("sales").abort()
    raise
"""
    process = terminal.script(code)
    errors = process.communicate()[1]
    assert (process.returncode, errors.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt"), errors
    assert list(terminal.folder.glob("catchment/ponds/sales/data/*/*")) == []


@pytest.mark.parametrize("read", ["repr", "Rows.to_arrow"])
def test_an_interrupted_query_stops_although_its_traceback_is_kept(terminal, read):
    code = f"""
        import gc, os, signal, threading
        from ripple_engine import Catchment, Rows

        catchment = Catchment()
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {read}(catchment.query("SELECT sum(range % 7) FROM range(1000000000000000)"))
        except KeyboardInterrupt:
            print([o for holder in gc.get_objects() for o in gc.get_referents(holder) if type(o).__name__ == "Stream"])
    """
    assert terminal.script(code).communicate() == ("[]\n", "")


def test_ctrl_c_ends_ripple_run_inside_a_ripple(catchment, terminal):
    code = """
        @ripple
        def endless(pond):
            pond.write_table("t", {"n": [1]})
            print("started")
            pond.con.sql("SELECT sum(hash(range)) FROM range(1000000000000000)").fetchall()
    """
    terminal.pond(code)
    process = terminal.start(*terminal.COMMAND, "run", "sales")
    assert process.stderr.readline() == "started\n"
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert list(terminal.folder.rglob("*.parquet")) == []


def work(catchment, n):
    catchment.load("shop.item", {"id": [n]}, mode="upsert", pk="id")
    return catchment.query("SELECT count(*) AS n FROM range(100000)").to_pylist()[0]["n"]


def test_threads_share_one_catchment(catchment, rows):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, [catchment] * 8, range(8))) == {100000}
    assert rows("SELECT count(*) FROM shop.item") == [(8,)]


def test_forked_children_use_the_parents_catchment(catchment, rows):
    # With no wait, the children also meet conflicts.
    hasty = Catchment(wait="0s")
    work(hasty, 0)
    unfinished = hasty.query("FROM range(1000000000000)").batches()
    next(unfinished)
    children = [multiprocessing.get_context("fork").Process(target=work, args=(hasty, n)) for n in range(1, 5)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 4
    assert work(pickle.loads(pickle.dumps(hasty)), 5) == 100000
    assert rows("SELECT count(*) FROM shop.item") == [(6,)]


def test_a_child_cannot_use_end_or_hold_its_parents_run(catchment, rows):
    ready, done = multiprocessing.Event(), multiprocessing.Event()

    def child():
        with pytest.raises(BuildError, match="forked"):
            pond.write_table("other", {"id": [1]})
        pond.abort()
        ready.set()
        done.wait()

    with catchment.begin("shop") as pond:
        pond.write_table("item", {"id": [os.getpid()]})
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        assert ready.wait(60)
    Catchment(wait="1h").begin("shop").abort()
    done.set()
    process.join()
    assert rows("FROM shop.item") == [(os.getpid(),)]
