"""What single models do: keeping rows, keys, contracts, and all that is refused."""

import re
import shutil
from pathlib import Path

from dbt.adapters.ripple.kept_rows import records_its_runs, takes_rows_from
from dbt.adapters.ripple.sql_text import split_statements


def incremental(when_incremental="", config=""):
    return f"""{{{{ config(materialized='incremental', {config}) }}}}
        select * from raw.events {{% if is_incremental() %}} {when_incremental} {{% endif %}}"""


def test_a_model_that_keeps_rows_loses_none(dbt, catchment, terminal, rows):
    catchment.load("raw.events", {"id": [1, 2], "v": ["a", "b"]}, pk="id")
    newer = "where id > (select max(id) from {{ this }})"
    keepers = {
        "by_union": incremental(
            "union all from {{ this }} where id not in (select id from raw.events)", "unique_key='id'"
        ),
        "by_meta": incremental(config="unique_key=['id'], meta={'ripple': {'keep_rows': true}}"),
        "by_config": incremental(newer, "full_refresh=false"),
        "by_merge": incremental(config="unique_key='id', incremental_strategy='merge', merge_exclude_columns=['v']"),
        "by_time": "{{ config(materialized='incremental') }} select *, now() as seen from raw.events",
        "by_lookup": "from raw.events {% if load_relation(this) %} union from {{ this }} {% endif %}",
    }
    dbt.models(**keepers, follows=incremental(newer), reader="from {{ ref('by_union') }}")
    dbt("run")
    assert "only dbt updates these" in dbt.log
    assert "lose the rows that those lose: follows." in dbt.log

    catchment.load("raw.events", {"id": [2, 3], "v": ["B", "c"]}, mode="merge")
    assert set(terminal.strategies("run", "target/ripple/dev/analytics")) == {"follows", "reader"}
    assert dbt("run")["by_union"] == "kept by dbt: +2 -1, 3 rows"
    for name in ("by_union", "by_meta", "reader"):
        assert rows(f"FROM analytics.{name}") == [(1, "a"), (2, "B"), (3, "c")]
    for name in ("by_config", "by_merge"):
        assert rows(f"FROM analytics.{name}") == [(1, "a"), (2, "b"), (3, "c")]
    assert rows("FROM analytics.by_lookup") == [(1, "a"), (2, "B"), (2, "b"), (3, "c")]
    assert rows("SELECT id FROM analytics.by_time") == [(1,), (2,), (2,), (3,)]
    assert rows("FROM analytics.follows") == [(2, "B"), (3, "c")]

    # Neither an edit nor a lost `target` folder may turn such a model into one that follows its source.
    dbt.models(by_meta="from raw.events")
    assert "--full-refresh if they can go" in dbt("run", "--select", "by_meta", succeeds=False)["by_meta"]
    shutil.rmtree("target")
    dbt("run", "--select", "follows")
    assert set(terminal.strategies("run", "target/ripple/dev/analytics")) == {"follows", "reader"}
    dbt("run", "--select", "by_meta", "--full-refresh")
    assert rows("FROM analytics.by_meta") == [(2, "B"), (3, "c")]


def test_the_warning_about_lost_rows_brings_them_back(dbt, catchment, terminal, rows):
    catchment.load("raw.events", {"id": [1, 2]}, pk="id")
    newer = "where id > (select max(id) from {{ this }})"
    dbt.models(log=incremental(newer))
    dbt("run")
    catchment.load("raw.events", {"id": [2, 3]}, mode="merge")
    dbt("run")
    terminal.ok(*re.search(r"`ripple-run (restore .*?)`", dbt.log)[1].split())
    dbt.models(log=incremental(newer, "meta={'ripple': {'keep_rows': true}}"))
    dbt("run")
    assert rows("FROM analytics.log") == [(1,), (2,), (3,)]


def test_a_watermark_is_told_from_a_read_of_rows():
    for sql in (
        'from s where t > (select coalesce(max(t), 0) from "p"."m")',
        "with w as (select max(t) as t from p.m) from s, w where s.t > w.t",
        "from s where not exists (select 1 from p.m as old where old.id = s.id)",
        "select 'from p.m' -- from p.m",
    ):
        assert not takes_rows_from(sql, "p.m"), sql
    for sql in (
        "from s where t > 1 union all select * from p.m",
        "with old as (select max(t), id from p.m group by id) from s full join old using (id)",
        "from s join u on s.id = u.id full join P.M using (id)",
        "from s where t > (select max(t) from p.m) union all (from p.m)",
    ):
        assert takes_rows_from(sql, "p.m"), sql


def test_a_daily_history_is_told_from_a_use_of_the_clock():
    newer = " where day > (select max(day) from p.m)"
    for first, records in (
        ("select id, current_date as day from s", True),
        ("select id, current_date - born as age, now() as seen from s", False),
        ("select ', current_date as' as day from s", False),
    ):
        assert records_its_runs(first + newer, first, False) == records, first


def test_a_semicolon_in_text_ends_no_statement():
    assert split_statements("select ';', \";\", $$;$$ -- ;\n; /* ; */ ; from t") == [
        "select ';', \";\", $$;$$",
        "from t",
    ]


def test_keys_batches_and_contracts(dbt, catchment, terminal, rows):
    events = "SELECT range AS id, range // 2 AS day, DATE '2024-01-01' + range::INT AS happened FROM range(6)"
    catchment.load("raw.events", catchment.query(events), pk="id")
    batches = "incremental_strategy='microbatch', event_time='happened', begin='2024-01-03', batch_size='day'"
    dbt.models(
        by_day=incremental(config="unique_key='day'"),
        by_expression=incremental(config="unique_key='id || day'"),
        events="{{ config(materialized='view', event_time='happened') }} from raw.events",
        batched=f"{{{{ config(materialized='incremental', {batches}) }}}} from {{{{ ref('events') }}}}",
        agreed="select day, id from raw.events",
        mistyped="select 'one' as id",
    )
    dbt.write(
        "models/schema.yml",
        """
        models:
          - name: agreed
            config: {contract: {enforced: true}}
            columns:
              - {name: id, data_type: bigint, constraints: [{type: primary_key}]}
              - name: day
                data_type: bigint
                constraints:
                  - {type: check, expression: day < 9}
                  - {type: foreign_key, to: "ref('events')", to_columns: [day]}
          - name: mistyped
            config: {contract: {enforced: true}}
            columns: [{name: id, data_type: bigint}]
        """,
    )
    first = dbt("run", "--event-time-start", "2024-01-03", "--event-time-end", "2024-01-05", succeeds=False)
    assert "data type mismatch" in first["mistyped"]
    assert "the unique_key of analytics.by_day is not unique" in dbt.log
    assert (
        rows("SELECT count(*) FROM analytics.by_day") == rows("SELECT count(*) FROM analytics.by_expression") == [(6,)]
    )
    assert rows("SELECT id FROM analytics.batched") == [(2,), (3,), (4,), (5,)]
    assert list(catchment.table_info("analytics.agreed").columns) == ["id", "day"]

    catchment.load(
        "raw.events", catchment.query("SELECT 6 AS id, 9 AS day, DATE '2024-02-01' AS happened"), mode="upsert"
    )
    second = dbt("run", "--select", "by_day", "agreed", succeeds=False)
    assert second["by_day"] == "incremental: +1 -0, 7 rows"
    assert "break the model's contract" in second["agreed"]
    assert "dbt:agreed:constraint_3" in terminal.fails("run", "target/ripple/dev/analytics")
    assert rows("SELECT count(*) FROM analytics.agreed") == [(6,)]


def test_a_source_in_a_file_and_a_snapshot_of_it(dbt, rows):
    dbt.write("data/people.csv", "id,name\n" + "".join(f"{id},n{id}\n" for id in range(10)))
    location = "{meta: {external_location: \"read_csv('data/{name}.csv')\"}}"
    dbt.write("models/sources.yml", f"sources: [{{name: files, config: {location}, tables: [name: people]}}]")
    dbt.models(names="select name from {{ source('files', 'people') }}")
    config = "{strategy: check, check_cols: [name], unique_key: [id], hard_deletes: new_record}"
    dbt.write(
        "snapshots/all.yml",
        f"snapshots: [{{name: versions, relation: \"source('files', 'people')\", config: {config}}}]",
    )
    dbt("build")
    dbt.write("data/people.csv", "id,name\n" + "".join(f"{id},n{id}\n" for id in range(9)))
    assert dbt("build")["names"] == "incremental: +0 -1, 9 rows"
    versions = "SELECT dbt_is_deleted, dbt_valid_to IS NULL FROM analytics.versions WHERE id = 9"
    assert rows(versions) == [("False", False), ("True", True)]


def test_a_stored_test_does_not_stop_an_edit_to_its_column(dbt, terminal, rows):
    def define(column):
        dbt.models(one=f"select 1 as {column}")
        dbt.write("models/schema.yml", f"models: [{{name: one, columns: [{{name: {column}, data_tests: [unique]}}]}}]")
        dbt("run")
        assert "1 passed" in terminal.ok("run", "target/ripple/dev/analytics")

    define("a")
    define("b")
    assert rows("SELECT b FROM analytics.one") == [(1,)]


def test_what_cannot_work_is_refused_by_name(dbt, catchment):
    dbt.models(
        hooked="{{ config(post_hook='insert into log values (1)') }} select 1 as id",
        writing="{% do run_query('delete from raw.events') %} select 1 as id",
        exported="{{ config(materialized='external') }} select 1 as id",
        harmless="{{ config(pre_hook='select 1', post_hook='analyze {{ this }}') }} select 1 as id",
    )
    dbt.write("models/snake.py", "def model(dbt, session):\n    return None\n")
    messages = dbt("run", succeeds=False)
    assert "cannot run the hook `insert into log values (1)`" in messages["hooked"]
    assert "cannot run the statement `delete from raw.events`" in messages["writing"]
    assert "cannot run the `external` model exported" in messages["exported"]
    assert "cannot run the Python model snake" in messages["snake"]
    assert [table.name for table in catchment.tables()] == ["harmless"]
    assert Path("target/ripple/dev/analytics/pond.toml").read_text().count("[ripples.") == 1

    dbt.write("models/sources.yml", "sources: [{name: analytics, database: other, tables: [{name: harmless}]}]")
    assert "in the databases catchment and other" in dbt("run", "--select", "harmless", succeeds=False)["harmless"]
