"""Seeded random queries. Every relation has the same columns, so that any of them fits wherever a table does."""

import random

COLUMNS = {"a": "INTEGER", "b": "INTEGER", "c": "INTEGER", "s": "VARCHAR", "x": "DOUBLE"}
TABLES = ["src.keyed", "src.paired", "src.loose"]
COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]
COUNTED_LIMIT = "LIMIT (SELECT count(*) FROM src.keyed)"
FRAMES = [
    "ROWS UNBOUNDED PRECEDING",
    "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
    "ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
]


class Generator:
    """Generates one query. `local` lists the aliases in a FROM clause, and `outer` those of enclosing queries."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0
        self.ctes = []

    def pick(self, *options):
        """One of the options, called if it is a function, so that only the chosen one is generated."""
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def query(self):
        """A query that gives some of `COLUMNS`, in a total order."""
        definitions = []
        while self.chance(0.2) and len(self.ctes) < 2:
            body, name = self.relation(1, []), self.name("w")
            definitions.append(f"{name} AS ({body})")
            self.ctes.append(name)
        columns = self.some(list(COLUMNS), 1, 5)
        prefix = f"WITH {', '.join(definitions)} " if definitions else ""
        body = self.relation(self.pick(1, 1, 2), [])
        return f"{prefix}SELECT {', '.join(columns)} FROM ({body}) q ORDER BY {self.order(columns)}"

    def some(self, items, least, most):
        """A random sample of `items`, of a size from `least` to `most`."""
        return self.random.sample(items, self.random.randint(least, most))

    # Scalars

    def column(self, aliases, kind="INTEGER"):
        return f"{self.pick(*aliases)}.{self.pick(*(name for name, own in COLUMNS.items() if own == kind))}"

    def integer(self, aliases):
        def column():
            return self.column(aliases)

        if self.chance(0.7):
            return column()
        return self.pick(
            lambda: f"({column()} {self.pick('+', '-', '*')} {column()})",
            lambda: f"({column()} + {self.random.randint(1, 2)})",
            lambda: f"({column()} {self.pick('%', '//')} nullif({column()}, 0))",
            lambda: f"coalesce({column()}, {self.random.randint(0, 3)})",
            lambda: f"CASE WHEN {self.test(aliases)} THEN {column()} ELSE {self.pick(column, 'NULL', '1')} END",
        )

    def value(self, aliases, kind):
        return self.integer(aliases) if kind == "INTEGER" else self.column(aliases, kind)

    def test(self, aliases):
        """A condition on the columns of `aliases`."""

        def guarded():
            divisor = self.column(aliases)
            return f"CASE WHEN {divisor} <> 0 THEN {self.column(aliases)} % {divisor} = 0 ELSE false END"

        return self.pick(
            lambda: f"{self.integer(aliases)} {self.pick(*COMPARISONS)} {self.random.randint(0, 4)}",
            lambda: f"{self.column(aliases)} {self.pick('<>', '<=', '>=')} {self.random.randint(1, 3)}",
            lambda: f"{self.column(aliases)} {self.pick(*COMPARISONS)} {self.integer(aliases)}",
            lambda: f"{self.column(aliases)} = {self.random.randint(0, 4)}",
            lambda: f"{self.column(aliases)} IS {self.pick('', 'NOT ', 'NOT ')}NULL",
            lambda: f"{self.column(aliases, 'VARCHAR')} {self.pick('<>', '>=', '<')} 'elm'",
            lambda: f"{self.column(aliases)} {self.pick('', 'NOT ')}IN (0, 2, {self.pick('3', '4', 'NULL')})",
            lambda: f"({self.test(aliases)} {self.pick('OR', 'OR', 'AND')} {self.test(aliases)})",
            guarded,
        )

    def link(self, left, right):
        """A join condition between two sets of aliases. It usually compares keys, and often adds another test."""

        def compare(*operators):
            kind = self.pick(*["INTEGER"] * 6, "VARCHAR", "DOUBLE")
            return f"{self.value(left, kind)} {self.pick(*operators)} {self.value(right, kind)}"

        parts = [compare(*["="] * 6, "IS NOT DISTINCT FROM", "<", "<>")]
        if self.chance(0.4):
            parts.append(self.pick(lambda: compare(*COMPARISONS), lambda: self.test(left), lambda: self.test(right)))
        if self.chance(0.08):
            return f"({' AND '.join(parts)} OR {parts[0]} AND {self.test(left + right)})"
        return f"({self.pick(*[' AND '] * 9, ' OR ').join(parts)})"

    def aggregate(self, aliases, kind):
        def call(function, argument):
            distinct = "DISTINCT " if argument != "*" and self.chance(0.15) else ""
            keep = f" FILTER (WHERE {self.test(aliases)})" if self.chance(0.15) else ""
            return f"{function}({distinct}{argument}){keep}"

        if self.chance(0.4 if kind == "VARCHAR" else 0.15):
            return self.ordered_aggregate(aliases, kind)
        value = self.value(aliases, kind)
        if kind == "VARCHAR":
            return call(self.pick("min", "max"), value)
        if kind == "DOUBLE":
            # Quarters are exact, so the order of additions cannot change a later comparison.
            return self.pick(
                lambda: call(self.pick("min", "max", "sum"), value),
                lambda: f"floor({call('avg', self.integer(aliases))} * 4) / 4",
                lambda: f"median({self.integer(aliases)})",
            )
        chosen = self.pick(lambda: call("count", "*"), lambda: call(self.pick("count", "sum", "min", "max"), value))
        return f"CAST({chosen} AS INTEGER)"

    def ordered_aggregate(self, aliases: list[str], kind: str, over: str = "") -> str:
        """An aggregate that collects or orders its values. Its ORDER BY leaves no tie that could change the result."""
        value = self.column(aliases, self.pick("INTEGER", "VARCHAR") if kind == "VARCHAR" else kind)
        order = f"ORDER BY {self.order([self.column(aliases)])}, {self.order([value])}"
        by_value = f"ORDER BY {self.order([value])}"
        rest = (f" FILTER (WHERE {self.test(aliases)})" if self.chance(0.25) else "") + over
        if kind == "VARCHAR":
            distinct, order = self.pick(("", order), ("", order), ("DISTINCT ", by_value))
            return self.pick(
                f"string_agg({distinct}{value}, '-' {order}){rest}", f"(list({distinct}{value} {order}){rest})::VARCHAR"
            )
        fraction = self.pick(0, 0.25, 0.5, 0.75)
        quantile = "quantile_cont" if kind == "DOUBLE" else "quantile_disc"
        return self.pick(
            f"{self.pick('first', 'last', 'any_value')}({value} {order}){rest}",
            f"{self.pick('arg_min', 'arg_max')}({value}, {self.column(aliases)} {order}){rest}",
            f"(list({value} {order}){rest})[{self.pick(1, 2, -1)}]",
            f"{quantile}({value}, {fraction} {by_value}){rest}",
            f"{quantile}({self.pick('', 'DISTINCT ')}{value}, {fraction}){rest}",
            f"mode({value} {by_value}){rest}" if over else f"mode() WITHIN GROUP ({by_value}){rest}",
        )

    # Subqueries

    def inner(self, depth, outer):
        """The FROM and WHERE of a subquery, and its aliases."""
        outer = outer if self.chance(0.75) else []
        return self.rows(depth - 1, outer, correlate=0.85)

    def scalar(self, depth, outer):
        """A scalar subquery."""
        rows, local = self.inner(depth, outer)
        value, keyed = self.integer(local), self.name("t")
        return self.pick(
            lambda: f"(SELECT {self.aggregate(local, 'INTEGER')} {rows})",
            lambda: f"(SELECT {self.aggregate(local, 'INTEGER')} + {self.column(outer)} {rows})",
            lambda: f"(SELECT {self.aggregate(local, 'INTEGER')} {rows} HAVING count(*) {self.pick('<', '>')} 2)",
            lambda: f"(SELECT {value} {rows} ORDER BY 1 {self.pick('ASC', 'DESC')} LIMIT 1)",
            lambda: f"(SELECT {keyed}.b FROM src.keyed {keyed} WHERE {keyed}.a = {self.integer(outer)})",
        )

    def subquery_test(self, depth, outer):
        """A condition that contains a subquery."""
        if self.chance(0.25):
            return f"{self.integer(outer)} {self.pick(*COMPARISONS)} {self.scalar(depth, outer)}"
        rows, local = self.inner(depth, outer)
        kind = self.pick(*["INTEGER"] * 5, "VARCHAR", "DOUBLE")
        operand, values, negation = self.value(outer, kind), self.value(local, kind), self.pick("", "NOT ")
        return self.pick(
            f"{negation}EXISTS (SELECT 1 {rows})",
            f"{negation}EXISTS (SELECT 1 {rows})",
            f"{operand} {negation}IN (SELECT {values} {rows})",
            f"{operand} {negation}IN (SELECT {values} {rows})",
            f"{operand} {self.pick(*COMPARISONS)} {self.pick('ANY', 'ALL')} (SELECT {values} {rows})",
            lambda: f"{self.integer(outer)} {negation}IN ({self.scalar(depth, outer)}, {self.integer(outer)})",
            lambda: f"({operand}, {self.column(outer)}) {negation}IN (SELECT {values}, {self.column(local)} {rows})",
        )

    # Relations

    def table(self, depth, outer):
        alias = self.name("t")
        if depth > 0 and self.chance(0.45):
            return f"({self.relation(depth - 1, outer)}) {alias}", alias
        return f"{self.pick(*TABLES, *self.ctes * 3)} {alias}", alias

    def rows(self, depth, outer, correlate=0.5):
        """A FROM clause with its WHERE, and the aliases that they bring."""
        text, alias = self.table(depth, outer)
        local, conditions, commas = [alias], [], self.chance(0.25)
        for _ in range(self.pick(0, 0, 0, 1, 1, 2) if depth >= 0 else 0):
            if not commas and depth > 0 and self.chance(0.1):
                alias = self.name("t")
                text += f" {self.pick('', 'LEFT ')}JOIN LATERAL ({self.relation(depth - 1, local)}) {alias} ON true"
                local = [*local, alias]
                continue
            other, alias = self.table(depth, outer)
            kind = "," if commas else self.pick("INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
            if commas:
                text += f", {other}"
                conditions += [self.link(local, [alias])] if self.chance(0.9) else []
            else:
                text += f" {kind} JOIN {other} ON {self.link(local, [alias])}"
                if depth > 0 and self.chance(0.1):
                    sides = self.pick(local, [alias], [*local, alias])
                    text += f" AND {self.subquery_test(1, sides)}"
            local = local if kind in ("SEMI", "ANTI") else [*local, alias]
        if outer and self.chance(correlate):
            conditions.append(self.link(local, outer))
        if self.chance(0.3):
            conditions.append(self.test(local))
        if depth > 0 and self.chance(0.3):
            test = self.subquery_test(depth, local + outer[-1:])
            conditions.append(self.pick(test, test, test, lambda: f"({test} OR {self.test(local)})"))
        self.random.shuffle(conditions)
        return f"FROM {text}" + (f" WHERE {' AND '.join(conditions)}" if conditions else ""), local

    def select_list(self, local, **chosen):
        return ", ".join(f"{chosen.get(name) or self.value(local, kind)} AS {name}" for name, kind in COLUMNS.items())

    def order(self, columns):
        """An ORDER BY list of all `columns`, shuffled and with random directions."""
        keys = self.some(columns, len(columns), len(columns))
        return ", ".join(key + self.pick("", "", " DESC", " NULLS FIRST", " DESC NULLS FIRST") for key in keys)

    def relation(self, depth, outer):
        """A query of a random kind that gives all of `COLUMNS`."""
        kinds = [self.select] * 4 + [self.grouped] * 2 + [self.windowed, self.leading, self.combined, self.reaching]
        kinds += [self.windowed, self.joined_in_order, self.joined_in_order, self.unnested, self.stacked]
        return self.random.choice(kinds)(depth, outer)

    def select(self, depth, outer):
        rows, local = self.rows(depth, outer)
        special = None
        if depth > 0 and self.chance(0.4):
            truth = "CASE {} WHEN true THEN 1 WHEN false THEN 0 END"
            special = self.pick(
                lambda: self.scalar(depth, local), lambda: truth.format(f"({self.subquery_test(depth, local)})")
            )
        elif self.chance(0.08):
            special = f"unnest([{self.integer(local)}, {self.integer(local)}])"
        items = self.select_list(local, **{self.pick("a", "b", "c"): special})
        return f"SELECT {'DISTINCT ' if self.chance(0.2) else ''}{items} {rows}"

    def grouped(self, depth, outer):
        rows, local = self.rows(depth, outer)
        keys = {name: self.column(local, COLUMNS[name]) for name in self.some(["a", "b", "s", "x"], 0, 2)}
        items = {name: keys.get(name) or self.aggregate(local, kind) for name, kind in COLUMNS.items()}
        listed = ", ".join(dict.fromkeys(keys.values()))
        grouping = self.pick(*[listed] * 5, f"ROLLUP ({listed})", f"CUBE ({listed})", f"GROUPING SETS (({listed}), ())")
        having = f" HAVING {self.aggregate(local, 'INTEGER')} {self.pick('>', '<>')} 1" if self.chance(0.25) else ""
        return f"SELECT {self.select_list(local, **items)} {rows}{f' GROUP BY {grouping}' if keys else ''}{having}"

    def reaching(self, depth, outer):
        """A grouping with a subquery that uses one of the outer query's aggregates or aliases."""
        rows, local = self.rows(depth, outer)
        key, alias, inner = self.integer(local), self.name("n"), self.name("t")
        test = f"FROM {self.pick(*TABLES)} {inner} WHERE {self.column([inner])} {self.pick(*COMPARISONS)}"
        total = f"{self.pick('min', 'max', 'count', 'sum')}({self.column(local)})"
        reach = f"(SELECT {self.aggregate([inner], 'INTEGER')} {test} {self.pick(alias, total)})"
        having = f" HAVING {self.pick('', 'NOT ')}EXISTS ({test} {total})" if self.chance(0.4) else ""
        items = [f"{key} AS {alias}", reach, *(self.aggregate(local, COLUMNS[name]) for name in "csx")]
        return f"FROM (SELECT {', '.join(items)} {rows} GROUP BY {alias}{having}) {self.name('t')}(a, b, c, s, x)"

    def single(self, depth, outer):
        """A FROM clause of one table, whose columns are enough for a total order."""
        table, alias = self.table(depth, outer)
        where = f" WHERE {self.link([alias], outer)}" if outer and self.chance(0.6) else ""
        return f"FROM {table}{where}", [alias], [f"{alias}.{name}" for name in COLUMNS]

    def windowed(self, depth, outer):
        rows, local, columns = self.single(depth, outer)
        partition = f"PARTITION BY {', '.join(self.some(columns, 1, 2))} " if self.chance(0.8) else ""
        total, partial = (f"{partition}ORDER BY {self.order(keys)}" for keys in (columns, self.some(columns, 1, 2)))
        if self.chance(0.35):
            name = self.pick("s", "s", "c", "x")
            over = f" OVER ({self.pick(partition, partition, partial, self.framed(local, partition, total))})"
            value = self.column(local, COLUMNS[name])
            nth = f"nth_value({value}, 2 ORDER BY {self.order(columns)}){over}"
            call = nth if self.chance(0.2) else self.ordered_aggregate(local, COLUMNS[name], over)
            return f"SELECT {self.select_list(local, **{name: call})} {rows}"
        value, function = self.column(local), self.pick("sum", "count", "min", "max")
        ranking = self.pick(f"row_number() OVER ({total})", f"{self.pick('rank', 'dense_rank')}() OVER ({partial})")
        call = self.pick(
            ranking,
            f"ntile(3) OVER ({total})",
            f"{self.pick('lag', 'lead')}({value}{self.pick('', ', 2', ', 1, -1')}) OVER ({total})",
            f"{self.pick('first_value', 'last_value', function)}({value}) OVER ({total} {self.pick(*FRAMES)})",
            f"{function}({value}) OVER ({self.pick(partition, partial)})",
            f"{function}({value}) OVER ({partition}ORDER BY {self.column(local)} RANGE 1 PRECEDING)",
            f"{self.pick('lag', 'lead')}({value}, {self.integer(local)}, {self.column(local)}) OVER ({total})",
            f"{function}({value}) OVER ({self.framed(local, partition, total)})",
        )
        # Copies of one row may be numbered in either order, so two windows must not both tell them apart.
        qualifies = self.chance(0.4) and (call == ranking or "row_number" not in ranking)
        qualify = f" QUALIFY {ranking} {self.pick('<=', '=', '<', '>')} {self.pick(1, 2, 3)}" if qualifies else ""
        return f"SELECT {self.select_list(local, c=f'CAST({call} AS INTEGER)')} {rows}{qualify}"

    def framed(self, local, partition, total):
        """A window whose frame has offsets that vary, or leaves rows out."""
        units = self.pick("ROWS", "RANGE", "GROUPS")
        order = total if units == "ROWS" else f"{partition}ORDER BY {self.order([self.column(local)])}"
        back, on = (self.pick("1", "UNBOUNDED", f"abs(coalesce({self.column(local)}, 1))") for _ in range(2))
        exclusion = self.pick("", " EXCLUDE CURRENT ROW", " EXCLUDE GROUP", " EXCLUDE TIES")
        return f"{order} {units} BETWEEN {back} PRECEDING AND {on} FOLLOWING{exclusion}"

    def leading(self, depth, outer):
        """A query that keeps only its first rows, with LIMIT, OFFSET or DISTINCT ON."""
        rows, _, columns = self.single(depth, outer)
        if self.chance(0.35):
            key = self.pick(*columns)
            return f"SELECT DISTINCT ON ({key}) {', '.join(columns)} {rows} ORDER BY {key}, {self.order(columns)}"
        limit = self.pick("LIMIT 1", "LIMIT 3", "LIMIT 6", "LIMIT 4 OFFSET 2", "OFFSET 3", COUNTED_LIMIT)
        return f"SELECT {', '.join(columns)} {rows} ORDER BY {self.order(columns)} {limit}"

    def combined(self, depth, outer):
        """A UNION, INTERSECT or EXCEPT."""
        # Whole rows seldom match, so some columns are made constant.
        blank = {name: f"CAST({self.pick('1', 'NULL')} AS {COLUMNS[name]})" for name in self.some(list(COLUMNS), 2, 4)}
        sides = [self.rows(depth - 1, outer) for _ in range(2)]
        operator = f" {self.pick('UNION', 'INTERSECT', 'EXCEPT')}{self.pick('', ' ALL')} "
        return operator.join(f"SELECT {self.select_list(local, **blank)} {rows}" for rows, local in sides)

    def joined_in_order(self, depth: int, outer: list[str]) -> str:
        """The first rows of a join whose sides may be sorted already, or have a constant column before the join pads it."""
        left, right = self.name("t"), self.name("t")
        keys = {alias: self.some(list(COLUMNS), 5, 5) for alias in (left, right)}
        is_sorted = self.chance(0.5)
        sides = [
            f"(FROM {self.pick(*TABLES)} ORDER BY {', '.join(keys[alias])} LIMIT {self.pick(4, 8)}) {alias}"
            if is_sorted
            else f"{self.pick(*TABLES)} {alias}"
            for alias in (left, right)
        ]
        condition = self.link([left], [right])
        order = [f"{left}.{name}" for name in keys[left][: self.pick(1, 1, 2)]] + [f"{right}.{keys[right][0]}"]
        if not is_sorted:
            order.insert(0, self.column([right]))
            condition += f" AND {order[0]} = {self.random.randint(0, 4)}"
        items = {name: self.column([left, right], kind) for name, kind in COLUMNS.items()}
        order = ", ".join([*order, *items.values()])
        kind = self.pick("INNER", "INNER", "LEFT") if is_sorted else self.pick("LEFT", "LEFT", "RIGHT", "FULL")
        rows = f"FROM {sides[0]} {kind} JOIN {sides[1]} ON {condition}"
        if self.chance(0.3):
            items["c"] = f"CAST(row_number() OVER (ORDER BY {order}) AS INTEGER)"
            return f"SELECT {self.select_list([left], **items)} {rows}"
        return f"SELECT {self.select_list([left], **items)} {rows} ORDER BY {order} LIMIT {self.pick(2, 3, 5)}"

    def unnested(self, depth: int, outer: list[str]) -> str:
        """A query that expands each row with `unnest` or `range`, and then groups the rows again."""
        group, item, key = self.name("t"), self.name("u"), self.pick("a", "b")
        groups = f"(SELECT {key} AS a, min(c) AS b, max(c) AS c FROM {self.pick(*TABLES)} GROUP BY {key}) {group}"
        source = self.pick(groups, groups, f"{self.pick(*TABLES)} {group}")
        low, high = self.column([group]), self.column([group])
        items = self.pick(
            f"unnest([{low}, {high}, {self.integer([group])}])",
            f"unnest(generate_series({low}, {high} + 1))",
            f"{self.pick('range', 'generate_series')}({low} + 3, {high}, {self.pick(-2, -1, 1)})",
        )
        opened = self.pick(f"{items} {item}(n)", f"{items} WITH ORDINALITY {item}(m, n)")
        rows = f"(SELECT {self.pick('DISTINCT ', 'DISTINCT ', '')}{group}.a, {item}.n FROM {source}, {opened})"
        total = self.pick("count(*)", "count(*)", "sum(n)")
        return f"SELECT a, {total}::INTEGER AS b, a AS c, 'elm' AS s, 0.25::DOUBLE AS x FROM {rows} GROUP BY a"

    def stacked(self, depth: int, outer: list[str]) -> str:
        """A sorted UNION ALL whose sides repeat a column or give a constant for it, or an UNPIVOT."""
        if self.chance(0.25):
            entries = ", ".join(f"{name}{self.pick('', '::BIGINT', ' + 1')}" for name in "bc")
            rows = f"(SELECT a, b, c, x FROM {self.pick(*TABLES)}) UNPIVOT (v FOR s IN ({entries}))"
            return f"SELECT a, v::INTEGER AS b, a AS c, s, x FROM {rows}"
        sides = []
        for _ in range(2):
            alias = self.name("t")
            items = {name: self.pick(f"{alias}.a", f"{alias}.a", f"{alias}.{name}", "0") for name in "abc"}
            sides.append(f"SELECT {self.select_list([alias], **items)} FROM {self.pick(*TABLES)} {alias}")
        order = ", ".join([*self.some(["a", "b", "c"], 3, 3), "s", "x"])
        return f"{' UNION ALL '.join(sides)} ORDER BY {order}{self.pick('', ' LIMIT 5')}"
