"""Seeded random queries for the operators that seek in ordered rows, and for recursion.

No result depends on how ties are broken: a function that can tell tied rows apart gets a total order.
"""

from queries import COLUMNS, TABLES, Generator

INEQUALITIES = ["<", "<=", ">", ">="]
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
# For each type that a range can have: an INTEGER column as that type, and a number as a distance in it.
SCALES = [
    ("{}", "{}"),
    ("{}", "{}"),
    ("{}::BIGINT", "{}"),
    ("({} * 0.5)", "{} * 0.25"),
    ("({}::DOUBLE / 2)", "{} * 0.25"),
    ("(DATE '2026-01-30' + {})", "INTERVAL {} DAY"),
    ("(TIMESTAMP '2026-01-31 22:00' + to_hours({}))", "INTERVAL {} HOUR"),
]
WHOLE_FRAME = "UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
# Rows that never change. They make a partition long enough to have checkpoints, and rows that a change does not reach.
FIXED_ROWS = (
    "SELECT (n // 6)::INTEGER AS a, nullif(n * 7 % 5, 3)::INTEGER AS b, nullif(n * n % 7, 2)::INTEGER AS c,"
    " 'elm' AS s, (n % 9)::DOUBLE / 4 AS x FROM range(300) fixed(n)"
)


class OrderedGenerator(Generator):
    """Generates one query. Unless `may_scan` is set afterwards, `explain` must mark none of its operators as a scan."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.may_scan = False

    def query(self) -> str:
        body = self.shape(self.pick(0, 0, 1))
        return f"SELECT {', '.join(COLUMNS)} FROM ({body}) q ORDER BY {self.order(list(COLUMNS))}"

    def shape(self, depth: int) -> str:
        kinds = [self.windows] * 4 + [self.range_join] * 3 + [self.as_of, self.threshold, self.ranked, self.recursive]
        kinds += [self.nested_threshold, self.nearest]
        return self.random.choice(kinds)(depth)

    def source(self, depth: int, may_be_long: bool = False) -> tuple[str, str]:
        """A table for FROM, and its alias."""
        alias, table = self.name("t"), self.pick(*TABLES)
        if depth > 0 and self.chance(0.2):
            self.may_scan = True
            table = f"({self.relation(0, [])})"
        elif depth > 0 and self.chance(0.6):
            table = f"({self.shape(depth - 1)})"
        elif may_be_long and self.chance(0.4):
            table = f"(SELECT a * 11 + c AS a, b, c, s, x FROM {table} UNION ALL {FIXED_ROWS})"
        return f"{table} {alias}", alias

    # Windows

    def windows(self, depth: int) -> str:
        """One to three calls over one window, each with a frame of its own."""
        table, alias = self.source(depth, may_be_long=True)
        local, window = [alias], self.name("w")
        partition = self.pick("", f"PARTITION BY {alias}.s ", f"PARTITION BY {self.column(local)} ")
        is_total = self.chance(0.55)
        scale, distance = self.pick(*SCALES)
        key = scale.format(self.column(local))
        order = self.order([f"{alias}.{name}" for name in COLUMNS] if is_total else [key])
        names = self.some(["b", "c", "x"], 1, 3)
        units = ["ROWS", "ROWS", "ROWS", "GROUPS"] if is_total else ["RANGE", "RANGE", "GROUPS"]
        calls = {
            name: f"({self.window_call(local, COLUMNS[name], window, self.pick(*units), distance, is_total)})"
            f"::{COLUMNS[name]}"
            for name in names
        }
        # Calls that read in opposite directions need their whole partition, unless the rows are known to differ.
        self.may_scan |= is_total and len(names) > 1
        # A value over all rows reaches each of them by a cross join.
        self.may_scan |= not partition and any(WHOLE_FRAME in call for call in calls.values())
        return (
            f"SELECT {self.select_list(local, **calls)} FROM {table} WINDOW {window} AS ({partition}ORDER BY {order})"
        )

    def window_call(self, local: list[str], kind: str, window: str, units: str, distance: str, is_total: bool) -> str:
        value, nulls = self.column(local, kind), self.pick("", " IGNORE NULLS")
        if self.chance(0.12):
            return f"{self.pick('rank', 'dense_rank', 'row_number' if is_total else 'rank')}() OVER {window}"
        if is_total and self.chance(0.25):
            return f"{self.pick('lag', 'lead')}({value}{self.pick('', ', 2', ', 3, -1')}{nulls}) OVER {window}"
        frame, is_bounded = self.frame(units, distance if units == "RANGE" else "{}")
        over = f"OVER ({window} {frame})"
        if is_total and self.chance(0.35):
            function, nth = self.pick(("first_value", ""), ("last_value", ""), ("nth_value", ", 2"))
            self.may_scan |= function == "nth_value" and not is_bounded
            return f"{function}({value}{nth}{nulls}) {over}"
        keep = f" FILTER (WHERE {self.test(local)})" if self.chance(0.2) else ""
        if self.chance(0.2):
            self.may_scan |= not is_bounded
            call = self.pick(f"quantile_disc({value}, 0.75)", f"count(DISTINCT {value})", f"sum(DISTINCT {value})")
            return f"{call}{keep} {over}"
        return f"{self.pick('sum', 'sum', 'count', 'min', 'max')}({value}){keep} {over}"

    def frame(self, units: str, distance: str) -> tuple[str, bool]:
        """A frame with constant offsets, which may be empty, and whether both of its ends are bounded."""

        def bound(offset: int) -> str:
            side = "PRECEDING" if offset < 0 else "FOLLOWING"
            return f"{distance.format(abs(offset))} {side}" if offset else "CURRENT ROW"

        start, end = map(bound, sorted(self.random.randint(-3, 3) for _ in range(2)))
        start = "UNBOUNDED PRECEDING" if self.chance(0.3) else start
        end = "UNBOUNDED FOLLOWING" if self.chance(0.2) else end
        is_bounded = "UNBOUNDED" not in start + end
        exclusion = f" EXCLUDE {self.pick('CURRENT ROW', 'GROUP', 'TIES')}" if self.chance(0.3) else ""
        self.may_scan |= bool(exclusion) and not is_bounded
        return f"{units} BETWEEN {start} AND {end}{exclusion}", is_bounded

    # Ranges

    def at_most(self, small: str, large: str) -> str:
        """One of the four ways to say that `small` comes before `large`."""
        operator = self.pick("<", "<=")
        return self.pick(f"{small} {operator} {large}", f"{large} {MIRRORED[operator]} {small}")

    def in_range(self, left: str, right: str) -> str:
        """A band, interval or overlap condition between two aliases, in one of many spellings."""
        left, right = self.some([left, right], 2, 2)
        scale, distance = self.pick(*SCALES)
        point, last = (scale.format(f"{left}.{name}") for name in self.some(["a", "b", "c"], 2, 2))
        low, high = (scale.format(f"{right}.{name}") for name in self.some(["a", "b", "c"], 2, 2))
        near, far = (distance.format(self.random.randint(0, 2)) for _ in range(2))
        a, b, gap = self.column([left]), self.column([right]), self.random.randint(0, 2)
        day = "DATE '2026-01-30' +"
        return self.pick(
            f"{point} BETWEEN {low} AND {high}",
            f"{point} BETWEEN {low} - {near} AND {low} + {far}",
            f"{self.at_most(low, point)} AND {self.at_most(point, high)}",
            f"{self.at_most(low, point)} AND {self.at_most(point, f'{low} + {far}')}",
            f"{self.at_most(low, point)} AND ({self.at_most(point, high)} OR {high} IS NULL)",
            f"{self.at_most(point, high)} AND {self.at_most(low, last)}",
            self.at_most(point, high),
            f"abs({a} - {b}) {self.pick('<', '<=')} {gap}",
            f"{a} - {b} BETWEEN {self.pick(-1, 0, 1)} AND {gap}",
            f"date_diff('day', {day} {a}, {day} {b}) BETWEEN 0 AND {gap}",
            f"{self.at_most(f'{right}.x', f'{left}.x')} AND {left}.x <= {right}.x + 2",
            f"{left}.s BETWEEN {right}.s AND {right}.s || 'z'",
        )

    def range_join(self, depth: int) -> str:
        (table, left), (other, right) = self.source(depth), self.source(depth)
        parts = [self.in_range(left, right)]
        if self.chance(0.5):
            parts.append(f"{self.column([left])} {self.pick('=', '=', 'IS NOT DISTINCT FROM')} {self.column([right])}")
        if self.chance(0.25):
            parts.append(self.pick(f"{left}.s <> {right}.s", lambda: self.test([self.pick(left, right)])))
        self.random.shuffle(parts)
        on, kind = " AND ".join(f"({part})" for part in parts), self.pick("INNER", "LEFT", "RIGHT", "FULL")
        pairs = f"{table}, {other} WHERE {on}" if self.chance(0.2) else f"{table} {kind} JOIN {other} ON {on}"
        exists = f"{self.pick('', 'NOT ')}EXISTS (FROM {other} WHERE {on})"
        tested = self.pick(f"{table} {self.pick('SEMI', 'ANTI')} JOIN {other} ON {on}", f"{table} WHERE {exists}")
        return self.pick(
            *[f"SELECT {self.select_list([left, right])} FROM {pairs}"] * 4,
            f"SELECT {self.select_list([left])} FROM {pairs}",
            *[f"SELECT {self.select_list([left])} FROM {tested}"] * 3,
            f"SELECT {self.select_list([left], c=f'({exists})::INTEGER')} FROM {table}",
        )

    def as_of(self, depth: int) -> str:
        """An ASOF join. Its right side has one row for each key and time, so that the partner is defined."""
        (table, left), (other, inner), right = self.source(depth), self.source(depth), self.name("t")
        has_key, (scale, _) = self.chance(0.6), self.pick(*SCALES)
        items = f"{'a' if has_key else 'min(a) AS a'}, b, max(c) AS c, min(s) AS s, sum(x) AS x"
        versions = f"(SELECT {items} FROM {other} GROUP BY {f'{inner}.a, ' if has_key else ''}{inner}.b) {right}"
        time, since, operator = scale.format(self.column([left])), scale.format(f"{right}.b"), self.pick(*INEQUALITIES)
        on = self.pick(f"{time} {operator} {since}", f"{since} {operator} {time}")
        on = f"{self.column([left])} = {right}.a AND {on}" if has_key else on
        kind = self.pick("", "", "LEFT ", "LEFT ", "SEMI ", "ANTI ")
        local = [left] if kind in ("SEMI ", "ANTI ") else [left, right]
        return f"SELECT {self.select_list(local)} FROM {table} ASOF {kind}JOIN {versions} ON {on}"

    def threshold(self, depth: int) -> str:
        """A comparison with a scalar subquery or with a table of one row."""
        (table, alias), (other, inner), limits = self.source(depth, True), self.source(0), self.name("t")
        kind = self.pick("INTEGER", "INTEGER", "INTEGER", "DOUBLE", "VARCHAR")
        self.may_scan |= kind == "VARCHAR"
        value, operator = self.column([alias], kind), self.pick(*INEQUALITIES)
        functions = ["min", "max"] if kind == "VARCHAR" else ["min", "max", "avg", "median"]
        low, high = (f"{self.pick(*functions)}({self.column([inner], kind)})" for _ in range(2))
        stored = f"(SELECT {self.pick(*'bc') if kind == 'INTEGER' else value[-1]} FROM src.keyed WHERE a = 2)"
        rows = self.pick(
            f"{table} WHERE {value} {operator} (SELECT {low} FROM {other})",
            f"{table} WHERE (SELECT {low} FROM {other}) {operator} {value}",
            f"{table} WHERE {value} {operator} {stored}",
            f"{table} WHERE {value} BETWEEN (SELECT {low} FROM {other}) AND {stored}",
            f"{table}, (SELECT {low} AS low, {high} AS high FROM {other}) {limits} WHERE {value} BETWEEN low AND high",
        )
        return f"SELECT {self.select_list([alias])} FROM {rows}"

    def nested_threshold(self, depth: int) -> str:
        """A comparison with a limit that stands inside an expression, or whose limit is a total of the row's group."""
        (table, alias), (other, inner) = self.source(depth, True), self.source(0)
        kind, function = self.pick("INTEGER", "INTEGER", "DOUBLE"), self.pick("min", "max", "avg")
        value, operator = self.column([alias], kind), self.pick(*INEQUALITIES)
        total = f"{function}({self.column([inner], kind)})"
        window = f"{function}({self.column([alias], kind)}) OVER ({self.pick('', f'PARTITION BY {alias}.s')})"
        limit = self.pick(
            f"(SELECT {total} FROM {other})",
            f"(SELECT {total} + 1 FROM {other} WHERE {self.column([inner])} = {self.column([alias])})",
            f"(SELECT {'b' if kind == 'INTEGER' else 'x'} FROM src.keyed WHERE id = 2)",
            window,
            None,
        )
        self.may_scan = True
        rows = table if limit else f"{table}, {other}"
        test = f"{value} {operator} {limit or self.column([inner], kind)}"
        if self.chance(0.5):
            return f"SELECT {self.select_list([alias], c=f'CASE WHEN {test} THEN 1 WHEN NOT {test} THEN 2 END')} FROM {rows}"
        condition = self.pick(test, f"{test} OR {self.test([alias])}", f"({test}) IS NOT TRUE")
        return f"SELECT {self.select_list([alias])} FROM {rows} {'QUALIFY' if limit == window else 'WHERE'} {condition}"

    def nearest(self, depth: int) -> str:
        """The first partners by an inequality: an ASOF join that is written with a limit, a ranking or an extreme."""
        (table, left), (other, right) = self.source(depth), self.source(depth)
        time = self.column([right])
        on = f"{self.column([left])} {self.pick(*INEQUALITIES)} {time}"
        on += self.pick("", f" AND {self.column([left])} = {self.column([right])}", f" AND {left}.s = {right}.s")
        order = self.order([time])
        value = self.pick(
            f"(SELECT {right}.c FROM {other} WHERE {on} ORDER BY {order}, {right}.c LIMIT 1)",
            f"(SELECT {self.pick('min', 'max')}({time}) FROM {other} WHERE {on})",
            f"(SELECT {self.pick('first', 'last')}({right}.c ORDER BY {order}, {right}.c) FROM {other} WHERE {on})",
        )
        ranking = f"{self.pick('rank', 'dense_rank')}() OVER (PARTITION BY {self.column([left])} ORDER BY {order})"
        pairs = f"{table} {self.pick('INNER', 'LEFT')} JOIN {other} ON {on}"
        return self.pick(
            f"SELECT {self.select_list([left], c=value)} FROM {table}",
            f"SELECT {self.select_list([left, right])} FROM {pairs} QUALIFY {ranking} <= {self.pick(1, 1, 2)}",
        )

    # Order statistics and recursion

    def ranked(self, depth: int) -> str:
        """Quantiles, `mode`, and `first` and `last` with an order, by group or over all rows."""
        table, alias = self.source(depth, may_be_long=True)

        def call(kind: str) -> str:
            value, fraction = self.column([alias], kind), self.pick(0, 0.25, 0.5, 0.75, 1)
            by_value = f"ORDER BY {self.order([value])}"
            order = f"ORDER BY {self.order([self.column([alias])])}, {self.order([value])}"
            options = [
                f"quantile_disc({value}, {fraction})",
                f"percentile_disc({fraction}) WITHIN GROUP ({by_value})",
                f"mode() WITHIN GROUP ({by_value})",
                f"{self.pick('first', 'last')}({value} {order})",
            ]
            if kind == "DOUBLE":
                options += [f"median({self.pick(value, self.column([alias]))})", f"quantile_cont({value}, {fraction})"]
            return self.pick(*options) + (f" FILTER (WHERE {self.test([alias])})" if self.chance(0.2) else "")

        keys = {name: f"{alias}.{name}" for name in self.some(["b", "s"], 0, 2)}
        items = {name: keys.get(name) or call(kind) for name, kind in COLUMNS.items()}
        grouping = f" GROUP BY {', '.join(keys.values())}" if keys else ""
        # With no key, the one row of a `mode` is joined to that of the other aggregates, which counts as a cross join.
        self.may_scan |= not keys and any("mode()" in item for item in items.values())
        return f"SELECT {self.select_list([alias], **items)} FROM {table}{grouping}"

    def recursive(self, depth: int) -> str:
        """A walk along edges that have cycles. UNION ends it, or with UNION ALL a count of its steps in `c`."""
        (table, start), (edges, edge), walk = self.source(depth), self.source(depth), self.name("r")
        is_bounded = self.chance(0.5)
        base = self.select_list([start], c="0") if is_bounded else self.select_list([start])
        # Every value comes from a table or is a remainder, so there are only so many distinct rows.
        items = {name: self.column([walk, edge], kind) for name, kind in COLUMNS.items()}
        items["b"] = self.pick(self.column([edge]), f"({walk}.b + {self.column([edge])}) % 5")
        conditions = [self.test([walk, edge])] if self.chance(0.4) else []
        if is_bounded:
            items["c"] = f"{walk}.c + 1"
            conditions.append(f"{walk}.c < {self.pick(1, 2, 3)}")
        on = self.pick(*[f"{edge}.a = {walk}.b"] * 3, f"{edge}.a BETWEEN {walk}.b AND {walk}.b + 1")
        sides = " JOIN ".join(self.some([walk, edges], 2, 2))
        step = f"SELECT {', '.join(items.values())} FROM {sides} ON {on}"
        step += f" WHERE {' AND '.join(conditions)}" if conditions else ""
        first = f"SELECT {base} FROM {table}" + (f" WHERE {self.test([start])}" if self.chance(0.6) else "")
        return f"WITH RECURSIVE {walk} AS ({first} UNION {'ALL ' if is_bounded else ''}{step}) FROM {walk}"
