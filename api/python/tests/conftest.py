"""Fixtures that the tests share."""

import json
import subprocess
import sys
from textwrap import dedent

import pytest

from ripple_engine import Catchment


@pytest.fixture
def catchment(tmp_path, monkeypatch):
    """An empty Catchment, where `ripple-run` looks for one by default."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RIPPLE_ROOT", raising=False)
    return Catchment()


@pytest.fixture
def shop(catchment):
    """A Catchment with 40 order lines and 4 products."""
    lines = """SELECT range AS order_id, range % 4 AS product_id, range % 2 AS store_id, 1 + range % 3 AS quantity,
        TIMESTAMP '2026-01-01' + INTERVAL (range) HOUR AS ordered_at FROM range(40)"""
    catchment.load("orders.order_line", catchment.query(lines), pk="order_id")
    products = "SELECT range AS product_id, (2.5 * (range + 1))::DECIMAL(10,2) AS unit_price FROM range(4)"
    catchment.load("catalog.product", catchment.query(products), pk="product_id")
    return catchment


@pytest.fixture
def rows(catchment):
    """Gives the rows of a query as sorted tuples."""
    return lambda sql: sorted((tuple(row.values()) for row in catchment.query(sql).to_pylist()), key=repr)


class Terminal:
    """Runs the package's `ripple-run`, and scripts, in a folder."""

    COMMAND = (sys.executable, "-m", "ripple_engine")

    def __init__(self, folder):
        self.folder = folder

    def write(self, path, text):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(text))

    def pond(self, code, toml="", name="sales", sources=("orders", "catalog")):
        declared = "".join(f'{source} = "1.0.0"\n' for source in sources)
        self.write(f"{name}/pond.toml", f'[pond]\nname = "{name}"\n[sources]\n{declared}{dedent(toml)}')
        self.write(f"{name}/src/pond.py", "from ripple_engine import *\n" + dedent(code))

    def call(self, *args):
        return subprocess.run([*self.COMMAND, *args], cwd=self.folder, capture_output=True, text=True, check=False)

    def ok(self, *args):
        done = self.call(*args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def fails(self, *args):
        done = self.call(*args)
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stderr

    def strategies(self, *args):
        """What a command did to each table: its reason if it has one, or else its strategy."""
        ponds = json.loads(self.ok(*args, "--json"))["ponds"]
        return {table["table"]: table["reason"] or table["strategy"] for pond in ponds for table in pond["tables"]}

    def start(self, *command):
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def script(self, code):
        self.write("script.py", code)
        return self.start(sys.executable, "script.py")


@pytest.fixture
def terminal(catchment, tmp_path):
    return Terminal(tmp_path)
