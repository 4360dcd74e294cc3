"""Checks that a followed table equals its source, through each kind of value, write and ALTER TABLE."""

import datetime
import random
from decimal import Decimal

from check import expect
from postgres_server import Follower

# Text that does not compress, so that PostgreSQL stores it out of line.
LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))"

# Each is a type, a value, the type that stores it, and the stored value as text.
VALUES = [
    ("boolean", "true", "BOOLEAN", "true"),
    ("smallint", "-32768", "SMALLINT", "-32768"),
    ("bigint", "9223372036854775807", "BIGINT", "9223372036854775807"),
    ("real", "0.1", "FLOAT", "0.1"),
    ("double precision", "0.1::float8 + 0.2::float8", "DOUBLE", "0.30000000000000004"),
    ("double precision", "'-Infinity'", "DOUBLE", "-inf"),
    ("numeric(12, 2)", "-1234567890.12", "DECIMAL(12,2)", "-1234567890.12"),
    ("numeric(3, -2)", "12345", "DECIMAL(5,0)", "12300"),
    ("numeric", "12345678901234567890.123456789", "DECIMAL(38,9)", "12345678901234567890.123456789"),
    ("text", r"E'a\tb\nc\\N é\\'", "VARCHAR", "a\tb\nc\\N é\\"),
    ("text", "''", "VARCHAR", ""),
    ("char(3)", "'a'", "VARCHAR", "a  "),
    ("bytea", r"'\x00ff41'", "BLOB", r"\x00\xFFA"),
    ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "UUID", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", """'{"b": 1,  "a": [null]}'""", "VARCHAR", '{"b": 1,  "a": [null]}'),
    ("jsonb", """'{"b": 1,  "a": [null]}'""", "VARCHAR", '{"a": [null], "b": 1}'),
    ("date", "'0044-03-15 BC'", "DATE", "0044-03-15 (BC)"),
    ("time", "'23:59:59.999999'", "TIME", "23:59:59.999999"),
    ("timestamp", "'infinity'", "TIMESTAMP", "infinity"),
    ("timestamp", "'0044-03-15 12:00:00 BC'", "TIMESTAMP", "0044-03-15 (BC) 12:00:00"),
    ("timestamptz", "'2026-03-29 02:30:00.000001+02'", "TIMESTAMP WITH TIME ZONE", "2026-03-29 00:30:00.000001+00"),
    ("interval", "'14 months -3 days -00:00:01.5'", "INTERVAL", "1 year 2 months -3 days -00:00:01.5"),
    ("mood", "'so, so'", "VARCHAR", "so, so"),
    ("price", "1.5", "DECIMAL(6,2)", "1.50"),
    ("inet", "'10.0.0.0/8'", "VARCHAR", "10.0.0.0/8"),
    ("integer[]", "'[0:2]={1,NULL,3}'", "INTEGER[]", "[1, NULL, 3]"),
    ("integer[][]", "'{{1,2},{3,4}}'", "INTEGER[][]", "[[1, 2], [3, 4]]"),
    ("price[]", "'{}'", "DECIMAL(6,2)[]", "[]"),
    ("numeric[]", "'{0.1234567}'", "DECIMAL(38,7)[]", "[0.1234567]"),
]


def values_are_the_same_in_a_copy_and_in_the_stream(pond: Follower) -> None:
    columns = ", ".join(f"c{at} {value[0]}" for at, value in enumerate(VALUES))
    values = ", ".join(value[1] for value in VALUES) + r""", '{"so, so",NULL}', ARRAY['NULL', '', 'a"\{']"""
    insert = f"INSERT INTO t VALUES (:id, {values}); INSERT INTO t VALUES (-:id);"
    pond.sql("CREATE TYPE mood AS ENUM ('fine', 'so, so'); CREATE DOMAIN price AS numeric(6, 2);")
    pond.sql(
        f"CREATE TABLE t (id int PRIMARY KEY, {columns}, moods mood[], texts text[]); {insert.replace(':id', '1')}"
    )
    pond.define(t="t")
    pond.run()
    pond.sql(insert.replace(":id", "2"))
    expect(pond.run() == {"t": (2, 0)}, "the stream did not give two rows")
    shown = ", ".join(f"typeof(c{at}) AS t{at}, c{at}::VARCHAR AS v{at}" for at in range(len(VALUES)))
    rows = pond.query(f"SELECT {shown}, moods, texts FROM shop.t ORDER BY id DESC")
    for row in rows[:2]:
        for value, *ours in zip(VALUES, row[::2], row[1::2]):
            expect(ours == list(value[2:]), f"{value} became {ours}")
        expect(row[-2:] == (["so, so", None], ["NULL", "", 'a"\\{']), f"the arrays became {row[-2:]}")
    expect(all(value is None for row in rows[2:] for value in row[1::2]), "a NULL was lost")


def a_value_is_never_rounded_or_lost(pond: Follower) -> None:
    pond.sql(
        "CREATE TABLE t (id int PRIMARY KEY, amount numeric, at date); INSERT INTO t VALUES (1, 1.5, '2026-01-02')"
    )
    pond.define(t="t")
    pond.run()
    pond.sql("INSERT INTO t VALUES (2, 1 / 3.0)")
    expect(pond.run(copies="did not fit") == {"t": (1, 0)}, "more than the difference was logged")
    rows = [(1, Decimal("1.5"), datetime.date(2026, 1, 2)), (2, Decimal("0." + "3" * 20), None)]
    expect(pond.query("FROM shop.t ORDER BY id") == rows, "a value was rounded")
    pond.sql("INSERT INTO t VALUES (3, 'NaN')")
    error = pond.refusal("run")
    expect("id = 3 has amount = NaN" in error and '"DOUBLE"' in error, error)
    pond.sql("UPDATE t SET amount = 3 WHERE id = 3")
    expect(pond.run(copies="did not fit") == {"t": (1, 0)}, "a corrected row was not taken")
    pond.sql("UPDATE t SET amount = 'NaN' WHERE id = 3")
    pond.define(t={"postgres": "t", "types": {"amount": "DOUBLE"}})
    pond.run(copies="other columns or types")
    expect(pond.query("SELECT id FROM shop.t WHERE isnan(amount)") == [(3,)], "the chosen type was not used")


def large_values_survive_updates_and_changes_of_key(pond: Follower) -> None:
    tables = ["by_key", "by_row", "by_index"]
    for table in tables:
        key = "UNIQUE" if table == "by_index" else "PRIMARY KEY"
        pond.sql(f"CREATE TABLE {table} (a text, id int NOT NULL {key}, n int, b text)")
    pond.sql("""
        ALTER TABLE by_row REPLICA IDENTITY FULL;
        ALTER TABLE by_index REPLICA IDENTITY USING INDEX by_index_id_key;
        CREATE TABLE long_key (id text PRIMARY KEY, n int);
        ALTER TABLE long_key ALTER id SET STORAGE EXTERNAL;
        INSERT INTO long_key VALUES (repeat('k', 2500), 0);""")
    pond.define(**{table: table for table in [*tables, "long_key"]})
    pond.run()
    rng = random.Random(1)
    for _ in range(4):
        script = ["UPDATE long_key SET n = n + 1"]
        for _ in range(60):
            one, other = rng.randrange(8), rng.randrange(8)
            writes = {
                f"INSERT INTO @ VALUES ({LARGE}, {one}, 0, {LARGE}) ON CONFLICT DO NOTHING": 4,
                f"UPDATE @ SET n = n + 1 WHERE id = {one}": 4,
                f"UPDATE @ SET {rng.choice('ab')} = {rng.choice([LARGE, 'NULL'])} WHERE id = {one}": 2,
                f"UPDATE @ SET id = {other} WHERE id = {one} AND NOT EXISTS (SELECT FROM @ WHERE id = {other})": 8,
                f"DELETE FROM @ WHERE id = {one}": 2,
            }
            (write,) = rng.choices(list(writes), list(writes.values()))
            script += [write.replace("@", table) for table in tables]
        pond.sql(";\n".join(script))
        pond.run()
        for table in tables:
            pond.expect_equal(table)
    pond.expect_equal("long_key")


def only_the_net_change_is_logged(pond: Follower) -> None:
    pond.sql("CREATE TABLE t (id int, part text, n int, PRIMARY KEY (part, id))")
    pond.sql("INSERT INTO t SELECT i, 'p', i FROM generate_series(1, 5) i")
    pond.define(t="t")
    expect(pond.run() == {"t": (5, 0)} and '"pk":["part","id"]' in pond.call("ls", "--json"), "the first copy is wrong")
    pond.sql("""
        BEGIN; DELETE FROM t; ROLLBACK;
        BEGIN; UPDATE t SET n = 0 WHERE id = 1; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT;
        UPDATE t SET n = n + 1; UPDATE t SET n = n - 1;
        VACUUM FULL t;
        SET synchronous_commit = off; INSERT INTO t VALUES (6, 'p', 6);""")
    expect(pond.run() == {"t": (2, 1)}, "the change was not netted")
    pond.sql("INSERT INTO t VALUES (7, 'p', 7); TRUNCATE t; INSERT INTO t VALUES (2, 'p', 2), (8, 'p', 8)")
    expect(pond.run() == {"t": (1, 5)}, "TRUNCATE did not remove just the rows that are gone")
    pond.expect_equal("t")


def altered_tables_stay_equal(pond: Follower) -> None:
    pond.sql("""
        CREATE TYPE mood AS ENUM ('fine'); CREATE SCHEMA "My shop";
        CREATE TABLE "My shop"."it's" (id int PRIMARY KEY, "a ""b" int, m mood); CREATE TABLE other (id int PRIMARY KEY);
        INSERT INTO "My shop"."it's" VALUES (1, 1, 'fine'), (2, 2, 'fine');""")
    table = '"My shop"."it\'s"'
    pond.define(t=table, other="other")
    pond.run()
    steps = [
        ("INSERT INTO @ VALUES (3); ALTER TABLE @ ADD c text; INSERT INTO @ (id, c) VALUES (4, 'x')", None),
        ("ALTER TYPE mood ADD VALUE 'good'; ALTER TABLE @ ALTER c SET DEFAULT 'y'", None),
        ("ALTER TABLE @ ADD d int DEFAULT 7", "a new column with a default; only the difference"),
        ("ALTER TABLE @ ALTER d TYPE int USING d + id", "rewritten"),
        ("ALTER TABLE @ ALTER d TYPE bigint", "columns have changed; only the difference"),
        ("ALTER TYPE mood RENAME VALUE 'fine' TO 'well'", "enum"),
        ("ALTER TABLE @ ADD e int; UPDATE @ SET e = 1; ALTER TABLE @ DROP e; ALTER TABLE @ ADD e int", "columns"),
        ("ALTER TABLE @ DROP c", "history starts again"),
        ('ALTER TABLE @ DROP CONSTRAINT "it\'s_pkey", ADD PRIMARY KEY (d)', "key has changed"),
        ("DROP TABLE @; CREATE TABLE @ (id int PRIMARY KEY); INSERT INTO @ VALUES (9)", "another table"),
        ("DELETE FROM @", None),
    ]
    for number, (sql, copies) in enumerate(steps):
        pond.sql(f"{sql.replace('@', table)}; INSERT INTO other VALUES ({number})")
        expect(pond.run(copies=copies)["other"] == (1, 0), f"the other table lost or repeated a row at {sql}")
        pond.expect_equal("t", table)


def partitions_come_and_go(pond: Follower) -> None:
    pond.sql("""
        CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE mid PARTITION OF t FOR VALUES FROM (10) TO (20) PARTITION BY HASH (id);
        CREATE TABLE mid0 PARTITION OF mid FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO t VALUES (1, 'a'), (2, 'b'), (11, 'c');""")
    pond.define(t="t")
    pond.run()
    attach = "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (20) TO (30)"
    steps = [
        ("UPDATE t SET id = 12 WHERE id = 1; UPDATE mid0 SET v = 'd'", None),
        (
            f"CREATE TABLE high (v text, id int PRIMARY KEY); INSERT INTO high VALUES ({LARGE}, 21), ('e', 22); {attach}",
            None,
        ),
        ("UPDATE t SET id = 23 WHERE id = 21", None),
        (f"ALTER TABLE t DETACH PARTITION high; DELETE FROM high WHERE id = 22; {attach}", "a partition was removed"),
        ("TRUNCATE low", "truncated"),
        ("CREATE TABLE brief PARTITION OF t DEFAULT; INSERT INTO t VALUES (99); DROP TABLE brief", "came and went"),
        ("DROP TABLE mid", "a partition was removed"),
    ]
    for sql, copies in steps:
        pond.sql(sql)
        pond.run(copies=copies)
        pond.expect_equal("t")


def generated_columns_are_followed_or_named(pond: Follower) -> None:
    pond.sql("CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED, n int)")
    pond.sql("ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t (id) VALUES (1)")
    pond.define(t="t")
    pond.run()
    is_logged = int(pond.sql("SHOW server_version_num")) >= 180000
    expect(is_logged != ("lacks `twice`" in pond.warnings), pond.warnings)
    pond.sql("UPDATE t SET id = 2, n = 3")
    pond.run()
    pond.expect_equal("t", "t" if is_logged else "(SELECT id, n FROM t)")


CHECKS = [
    values_are_the_same_in_a_copy_and_in_the_stream,
    a_value_is_never_rounded_or_lost,
    large_values_survive_updates_and_changes_of_key,
    only_the_net_change_is_logged,
    altered_tables_stay_equal,
    partitions_come_and_go,
    generated_columns_are_followed_or_named,
]
