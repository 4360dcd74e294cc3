"""Runs dbt in this process, on a project in a temporary folder."""

import json
import os
import shutil
from datetime import datetime
from pathlib import Path
from textwrap import dedent

import pytest
from dbt.cli.main import dbtRunner

os.environ["DO_NOT_TRACK"] = "1"


class Dbt:
    """A dbt project, with a target on Ripple and one on DuckDB."""

    def __init__(self, folder):
        self.folder = folder
        self.log = ""
        # dbt-duckdb keeps its database open while the profile is the same, so a relative path would be the last test's.
        duck = {"type": "duckdb", "path": str(folder / "warehouse.db")}
        outputs = {"dev": {"type": "ripple", "root": "./catchment"}, "duck": duck}
        outputs = {name: {**output, "schema": "analytics", "threads": 4} for name, output in outputs.items()}
        self.write("profiles.yml", json.dumps({"shop": {"target": "dev", "outputs": outputs}}))
        self.write("dbt_project.yml", "name: shop\nprofile: shop\nmodels: {+materialized: table}\n")

    def copy_shop(self):
        shutil.copytree(Path(__file__).parent / "shop", self.folder, dirs_exist_ok=True)

    def write(self, path, text):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(text))

    def models(self, **models):
        for name, sql in models.items():
            self.write(f"models/{name}.sql", sql)

    def invoke(self, *args):
        events = []
        done = dbtRunner(callbacks=[events.append]).invoke([*args, "--no-use-colors"])
        self.log = "\n".join(event.info.msg for event in events if event.info.level != "debug")
        return done

    def __call__(self, *args, succeeds=True):
        """Runs a command, and gives the message of each node, or its status if it has no message."""
        done = self.invoke(*args)
        assert done.success == succeeds, self.log
        assert done.exception is None
        return {result.node.name: result.message or str(result.status) for result in done.result.results}


@pytest.fixture
def dbt(catchment, tmp_path):
    return Dbt(tmp_path)


@pytest.fixture
def raw(catchment):
    """The sources of the project `shop`: 40 orders and 4 customers."""
    orders = """SELECT range AS id, range // 12 AS customer_id, if(range % 3 = 0, 'open', 'paid') AS status,
        10 + range AS amount, $1 + INTERVAL (range) HOUR AS ordered_at FROM range(40)"""
    catchment.load("raw.orders", catchment.query(orders, [datetime.fromisoformat("2024-01-01")]), pk="id")
    customers = {"id": [0, 1, 2, 3], "name": ["a", "b", "c", "d"], "country": ["CH", "FR", "CH", "NZ"]}
    catchment.load("raw.customers", customers, pk="id")
    return catchment
