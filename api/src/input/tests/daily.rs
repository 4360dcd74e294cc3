//! Day by day or all at once, the same files give the same table, or an error that names the cause.

use arrow::datatypes::{DataType, Field};
use chrono::{Datelike, Days, NaiveDate};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use ripple_engine::{Catchment, ErrorKind, Rows, Wait};

use super::*;

/// Appends each group of files to a real table, in a run of its own, with the flags beside it.
fn load_in_turn(loads: &[(Files, &str)]) -> Result<RecordBatch> {
    let folder = tempfile::tempdir().unwrap();
    let catchment = Catchment::open(&folder).wait()?;
    let mut target = TargetTable::default();
    for (files, flags) in loads {
        let Read { rows, memory, .. } = read(files, flags, target, SurveyDepth::Sample)?;
        let append = |pond: ripple_engine::Pond| pond.append_table("t", Rows::from(rows.clone())).into_future();
        catchment.begin("p").run(append).wait()?;
        // The memory is stored as JSON.
        let memory = serde_json::from_str(&serde_json::to_string(&memory).unwrap()).unwrap();
        target = TargetTable {
            schema: catchment.table_info("p.t").wait()?.map(|table| table.schema),
            memory,
            ..TargetTable::default()
        };
    }
    let rows = catchment.query("FROM p.t ORDER BY id").wait()?;
    Ok(concat_batches(&rows.schema(), &rows.collect().wait()?).unwrap())
}

/// What the files give day by day, and all at once. Each is the table without its first column, or an error.
fn both_ways(days: &[impl AsRef<[u8]>]) -> [String; 2] {
    let names: Vec<_> = (0..days.len()).map(|day| format!("day{day}")).collect();
    let files: Vec<_> = names.iter().zip(days).map(|(name, contents)| (name.as_str(), contents.as_ref())).collect();
    let one_by_one: Vec<_> = files.chunks(1).map(|file| (file, "")).collect();
    [load_in_turn(&one_by_one), load_in_turn(&[(&files, "")])].map(|outcome| match outcome {
        Ok(rows) => described(&rows.project(&Vec::from_iter(1..rows.num_columns())).unwrap()),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Input, "{error}");
            format!("error: {error}")
        }
    })
}

#[test]
fn spellings_are_remembered_and_types_grow() {
    let cases: &[(&[&str], &str)] = &[
        (&["id\tv\n1\t1.250.000\n", "id\tv\n2\t15.000\n"], "v BIGINT | 1250000 | 15000"),
        (&["id,v\n1,31/01/2026\n", "id,v\n2,01/02/2026\n"], "v DATE | 2026-01-31 | 2026-02-01"),
        (&["id,v\n1,31/01/2026\n", "id,v\n2,02/13/2026\n"], "v DATE | 2026-01-31 | 2026-02-13"),
        (&["id;v\n1;1,50\n", "id,v\n2,1.250\n"], "v DOUBLE | 1.5 | 1.25"),
        (&["id,v\n1,0042\n", "id,v\n2,42\n"], "v VARCHAR | 0042 | 42"),
        (&["id,v\n1,10\n", "id,v\n2,10.5\n"], "v DOUBLE | 10.0 | 10.5"),
        (&["id,v\n1,10\n", "id,v\n2,11.0\n"], "v BIGINT | 10 | 11"),
        (&["id,v\n1,9007199254740993\n", "id,v\n2,0.5\n"], "v DECIMAL(38,1) | 9007199254740993.0 | 0.5"),
        (&["id,v\n1,\n", "id,v\n2,2026-01-31\n"], "v DATE | NULL | 2026-01-31"),
        (&["\"id\",\"v\"\n\"1\",\"\"\n", "\"id\",\"v\"\n\"2\",\"5\"\n"], "v BIGINT | NULL | 5"),
        (&["id,v\n1,NA\n", "id,v\n2,EU\n"], "v VARCHAR | NA | EU"),
        (
            &["id,v\n1,2026-01-31\n", "id,v\n2,2026-02-01 08:00\n"],
            "v TIMESTAMP | 2026-01-31 00:00:00 | 2026-02-01 08:00:00",
        ),
        (&[r#"{"id":1,"v":"a"}"#, r#"{"id":2}"#], "v VARCHAR | a | NULL"),
        (&[r#"{"id":1,"v":[]}"#, r#"{"id":2,"v":[1]}"#, r#"{"id":3,"v":[0.5]}"#], "v DOUBLE[] | [] | [1.0] | [0.5]"),
        (
            &[r#"{"id":1,"v":{"a":1,"b":null}}"#, r#"{"id":2,"v":{"c":true,"b":2}}"#],
            "v STRUCT(a BIGINT, b BIGINT, c BOOLEAN) | {a: 1, b: NULL, c: NULL} | {a: NULL, b: 2, c: true}",
        ),
    ];
    for (days, expected) in cases {
        assert_eq!(both_ways(days), [*expected; 2]);
    }
}

#[test]
fn what_would_change_a_stored_value_is_refused_and_is_right_all_at_once() {
    for (days, cause, together) in [
        (["id,v\n1,42\n", "id,v\n2,0042\n"], "`0042` would lose its spelling", "v VARCHAR | 42 | 0042"),
        (["id\tv\n1\t15.000\n", "id\tv\n2\t1.250.000\n"], "may have been misread", "v BIGINT | 15000 | 1250000"),
        (["id,v\n1,NA\n", "id,v\n2,5\n"], "holds it as text", "v BIGINT | NULL | 5"),
        (
            ["id,v\n1,0.5\n", "id,v\n2,99999999999999.99\n"],
            "would lose digits",
            "v DECIMAL(38,2) | 0.50 | 99999999999999.99",
        ),
    ] {
        let [one_by_one, at_once] = both_ways(&days);
        assert!(one_by_one.contains(cause), "{one_by_one}");
        assert_eq!(at_once, together);
    }
}

#[test]
fn an_unclear_file_never_borrows_from_an_unlike_one() {
    let cases: [(&[&str], &str); 6] = [
        (&["id;v\n1;31/01/2026\n", "id,v\n2,01/02/2026\n"], "--date-order"),
        (&["id,v\n1,31.01.2026\n", "id,v\n2,01/02/2026\n"], "--date-order"),
        (&["id,v\n1,31/01/2026\n", "id,v\n2,1/2/2026\n"], "--date-order"),
        (&["id,v\n1,31/01/2026\n", "id,v\n2,01/31/2026\n", "id,v\n3,01/02/2026\n"], "--date-order"),
        (&["id;v\n1;1,50\n", "id\tv\n2\t1.250\n"], "--decimal"),
        (&["id,v\n1,2026-01-31 10:00+02\n", "id,v\n2,2026-01-31 10:00\n"], "times with none"),
    ];
    for (days, cause) in cases {
        both_ways(days).iter().for_each(|outcome| assert!(outcome.contains(cause), "{outcome}"));
    }
}

#[test]
fn a_file_that_does_not_belong_with_the_others_is_refused() {
    for stranger in [r#"{"files":["day0"],"rows":1}"#, "Bo,Rome\nCy,Bern\n"] {
        for outcome in both_ways(&["id,v\n1,a\n", stranger]) {
            assert!(outcome.contains("day1: none of its columns"), "{outcome}");
        }
    }
    let keyed = TargetTable { pk: vec!["ID".into()], ..TargetTable::default() };
    let error = read(&[("a", b"v\nx\n"), ("b", b"id,v\n1,y\n")], "", keyed, SurveyDepth::Whole).unwrap_err();
    assert!(error.to_string().contains("a: it has no column `id`, which is in the pk"), "{error}");
}

#[test]
fn flags_are_remembered() {
    let load = |flags, first: &str, second: &str| {
        load_in_turn(&[(&[("a", first.as_bytes())], flags), (&[("b", second.as_bytes())], "")])
    };
    let dates = load("--date-order mdy", "id,v\n1,01/02/2026\n", "id,v\n2,03/04/2026\n").unwrap();
    assert_eq!(described(&dates), "id BIGINT, v DATE | 1, 2026-01-02 | 2, 2026-03-04");
    let error = load("--types v=BIGINT", "id,v\n1,10\n", "id,v\n2,10.5\n").unwrap_err();
    assert!(error.to_string().contains("`10.5` does not fit column `v`, which is BIGINT"), "{error}");
}

#[test]
fn a_table_that_remembers_nothing_assumes_little() {
    let read = |data_type, contents: &str| {
        let stored = Schema::new(vec![Field::new("id", DataType::Int64, true), Field::new("v", data_type, true)]);
        load(&[("t", contents.as_bytes())], "", Some(&stored))
            .map_or_else(|error| error.to_string(), |(rows, _)| described(&rows))
    };
    assert!(read(DataType::Int64, "id,v\n1,15.000\n").contains("--decimal"));
    assert!(read(DataType::Float64, "id\tv\n1\t15.000\n").contains("--decimal"));
    assert!(read(DataType::Int64, "id,v\n1,0042\n").contains("`0042`"));
    assert!(read(DataType::Int32, "id,v\n1,10.5\n").contains("does not fit"));
    assert_eq!(read(DataType::Float64, "id,v\n1,1.250\n"), "id BIGINT, v DOUBLE | 1, 1.25");
    assert_eq!(read(DataType::Int64, "id,v\n1,10.5\n"), "id BIGINT, v DOUBLE | 1, 10.5");
}

/// How one exporting program writes.
#[derive(Clone, Copy)]
struct Exporter {
    /// `None` for JSON Lines.
    delimiter: Option<char>,
    decimal_mark: char,
    thousands_mark: Option<char>,
    date_format: &'static str,
}

/// No two are alike, so a file that borrows from its own kind reads the truth.
const EXPORTERS: [Exporter; 5] = [
    Exporter { delimiter: Some(','), decimal_mark: '.', thousands_mark: None, date_format: "%-m/%-d/%Y" },
    Exporter { delimiter: Some(';'), decimal_mark: ',', thousands_mark: Some('.'), date_format: "%d.%m.%Y" },
    Exporter { delimiter: Some('\t'), decimal_mark: '.', thousands_mark: Some(','), date_format: "%d/%m/%Y" },
    Exporter { delimiter: Some('|'), decimal_mark: ',', thousands_mark: Some(' '), date_format: "%m/%d/%Y" },
    Exporter { delimiter: None, decimal_mark: '.', thousands_mark: None, date_format: "%Y-%m-%d" },
];

#[derive(Clone)]
enum Value {
    Null,
    Thousandths(u64),
    Date(NaiveDate),
    Text(String),
}

impl Exporter {
    fn spell(self, value: &Value) -> String {
        let quote = if self.delimiter.is_none() { "\"" } else { "" };
        match value {
            Value::Null => if self.delimiter.is_none() { "null" } else { "" }.into(),
            Value::Date(date) => format!("{quote}{}{quote}", date.format(self.date_format)),
            Value::Text(text) => format!("{quote}{text}{quote}"),
            Value::Thousandths(amount) => {
                let whole = output::number(amount / 1000).replace(',', &String::from_iter(self.thousands_mark));
                let fraction = format!("{}{:03}", self.decimal_mark, amount % 1000);
                whole + fraction.trim_end_matches('0').trim_end_matches(self.decimal_mark)
            }
        }
    }

    fn write(self, rows: &[Vec<Value>]) -> String {
        const NAMES: [&str; 5] = ["id", "amount", "sold", "code", "late"];
        let Some(delimiter) = self.delimiter.map(String::from) else {
            let object = |row: &Vec<Value>| {
                let members = NAMES.iter().zip(row).map(|(name, value)| format!("\"{name}\":{}", self.spell(value)));
                format!("{{{}}}\n", Vec::from_iter(members).join(","))
            };
            return rows.iter().map(object).collect();
        };
        let line = |row: &Vec<Value>| Vec::from_iter(row.iter().map(|value| self.spell(value))).join(&delimiter) + "\n";
        NAMES.join(&delimiter) + "\n" + &rows.iter().map(line).collect::<String>()
    }
}

/// A row whose types tend to grow with `day`: fractions, and values in the last column, come only later.
fn random_row(random: &mut StdRng, id: u64, day: usize, has_codes: bool) -> Vec<Value> {
    let size = *[100, 100_000, 10_000_000].choose(random).unwrap();
    let unit = if day > 0 && random.random_ratio(1, 3) { *[1, 500].choose(random).unwrap() } else { 1000 };
    let date = NaiveDate::default().with_year(2026).unwrap() + Days::new(random.random_range(0..365));
    let code = random.random_range(1..200);
    let code =
        if has_codes && random.random() { Value::Text(format!("{code:04}")) } else { Value::Thousandths(code * 1000) };
    let late = if day > 1 && random.random() { Value::Date(date) } else { Value::Null };
    let amount = Value::Thousandths(random.random_range(0..size) * unit);
    vec![Value::Thousandths(id * 1000), amount, Value::Date(date), code, late]
}

/// Whether `shown` is the true `value`, in whatever type.
fn is_true(shown: &str, value: &Value) -> bool {
    match value {
        Value::Null => shown == "NULL",
        Value::Date(date) => shown == date.to_string(),
        Value::Text(text) => shown == text,
        Value::Thousandths(amount) => shown.parse() == Ok(*amount as f64 / 1000.0) && !shown.starts_with("00"),
    }
}

#[test]
fn random_tables_in_daily_files_keep_the_rule() {
    const CASES: u64 = 80;
    let mut agreements = 0;
    for seed in 0..CASES {
        let random = &mut StdRng::seed_from_u64(seed);
        let count = random.random_range(1..=2);
        let exporters: Vec<_> = EXPORTERS.choose_multiple(random, count).copied().collect();
        let has_codes = random.random_ratio(1, 3);
        let mut truth: Vec<Vec<Value>> = Vec::new();
        let mut days = Vec::new();
        for day in 0..random.random_range(2..5) {
            let first = truth.len();
            let ids = first as u64..first as u64 + random.random_range(1..5);
            truth.extend(ids.map(|id| random_row(random, id, day, has_codes)));
            days.push(exporters.choose(random).unwrap().write(&truth[first..]));
        }
        let outcomes = both_ways(&days);
        let (errors, tables): (Vec<_>, Vec<_>) = outcomes.iter().partition(|outcome| outcome.starts_with("error"));
        for error in errors {
            assert!(
                error.contains("day") && error.contains("column `") && error.contains("--"),
                "seed {seed}: {error}"
            );
        }
        for table in &tables {
            let rows: Vec<_> = table.split(" | ").skip(1).collect();
            let is_right =
                |(row, values): (&&str, &Vec<Value>)| row.split(", ").zip(&values[1..]).all(|(a, b)| is_true(a, b));
            assert!(
                rows.len() == truth.len() && rows.iter().zip(&truth).all(is_right),
                "seed {seed}: {table}\n{days:#?}"
            );
        }
        if let [one_by_one, at_once] = *tables {
            assert_eq!(one_by_one, at_once, "seed {seed}");
            agreements += 1;
        }
    }
    assert!(agreements > CASES / 3, "only {agreements} cases loaded both ways");
}
