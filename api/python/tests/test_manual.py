"""The Python of the README and the manual, run as it is written."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def test_the_readmes_pond(catchment, terminal, rows):
    catchment.load(
        "shop.product", {"product_id": [1, 2], "name": ["Kettle", "Trowel"], "price": [25, 7]}, pk="product_id"
    )
    catchment.load(
        "shop.order_line", {"order_id": [1, 2, 3], "product_id": [1, 2, 1], "quantity": [2, 1, 1]}, pk="order_id"
    )
    terminal.pond("".join(blocks("README.md")), sources=["shop"])
    terminal.ok("run", "sales")
    assert rows("FROM sales.revenue") == [("Kettle", 75), ("Trowel", 7)]


def test_the_manuals_script_and_puddles(catchment, terminal, rows):
    script, puddles, functions = blocks("docs/python.md")
    process = terminal.script("".join([*blocks("docs/from-duckstring.md"), script, functions]))
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert rows("SELECT id, shelf, rise FROM report.rise") == [(1, "K", 1), (2, "T", 1), (3, "K", 1), (4, "T", 2)]

    catchment.load("stores.store", {"country": ["CH", "FR"]}, mode="overwrite")
    terminal.pond("", sources=["orders", "catalog", "stores"])
    terminal.write("sales/src/puddles.py", puddles)
    terminal.write("sales/data/products.csv", "product_id\n1\n")
    terminal.ok("pond", "hydrate", "sales")
    assert terminal.ok("puddle", "query", "FROM stores.store", "--dir", "sales", "--format", "csv") == "country\nCH\n"


def test_both_folders_build_the_same_package():
    def settings(file):
        lines = (ROOT / file).read_text().splitlines()
        return [line for line in lines if not line.startswith(("#", "manifest-path", "python-source"))]

    assert settings("pyproject.toml") == settings("api/python/pyproject.toml")
