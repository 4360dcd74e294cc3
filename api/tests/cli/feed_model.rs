//! Day by day or all at once, the same files give the same table. Random feeds are judged by a model.

use std::{collections::BTreeMap, fs};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IteratorRandom};
use ripple_api::Project;
use ripple_engine::{
    Catchment, Result, Wait,
    arrow::util::display::{ArrayFormatter, FormatOptions},
};

use crate::sandbox::Sandbox;

const DAYS: u32 = 12;

#[derive(Debug, Clone, Copy)]
struct Change {
    key: u32,
    value: u32,
    version: u32,
    is_delete: bool,
}

/// A Pond with the one `load` Ripple `t`, over the folder `drops`.
struct Folder {
    sandbox: Sandbox,
    catchment: Catchment,
}

impl Folder {
    fn new(keys: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.pond(&format!("[ripples.t]\nload = 'drops'\n{keys}"));
        Self { catchment: Catchment::open(sandbox.path("catchment")).wait().unwrap(), sandbox }
    }

    /// Runs the Pond, and gives the sorted rows of its table.
    fn run(&self) -> Result<Vec<String>> {
        Project::at(self.sandbox.path("")).run(&self.catchment).wait()?;
        let rows = self.catchment.query("SELECT concat_ws(' ', key, value, version) FROM sales.t").wait()?;
        let mut lines = Vec::new();
        for batch in rows.collect().wait()? {
            let text = ArrayFormatter::try_new(batch.column(0), &FormatOptions::new())?;
            lines.extend((0..batch.num_rows()).map(|row| text.value(row).to_string()));
        }
        lines.sort();
        Ok(lines)
    }
}

/// `RIPPLE_SEEDS=200` or `RIPPLE_SEEDS=500..600` gives more.
fn seeds(default: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("RIPPLE_SEEDS") else { return 0..default };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

fn sorted_lines<'a>(rows: impl Iterator<Item = &'a Change>) -> Vec<String> {
    let mut lines: Vec<_> = rows.map(|row| format!("{} {} {}", row.key, row.value, row.version)).collect();
    lines.sort();
    lines
}

fn csv(changes: &[Change], has_marks: bool) -> String {
    let line = |change: &Change| {
        let mark = if !has_marks {
            ""
        } else if change.is_delete {
            ",D"
        } else {
            ",U"
        };
        format!("{},{},{}{mark}\n", change.key, change.value, change.version)
    };
    let header = if has_marks { "key,value,version,op\n" } else { "key,value,version\n" };
    header.to_owned() + &changes.iter().map(line).collect::<String>()
}

fn debezium(changes: &[Change], rng: &mut StdRng) -> String {
    let event = |change: &Change| {
        let Change { key, value, version, is_delete } = change;
        let payload = if *is_delete {
            format!(r#"{{"before":{{"key":{key},"version":{version}}},"after":null,"op":"d"}}"#)
        } else {
            format!(r#"{{"before":null,"after":{{"key":{key},"value":{value},"version":{version}}},"op":"u"}}"#)
        };
        let event = if rng.random() { format!(r#"{{"schema":null,"payload":{payload}}}"#) } else { payload };
        format!("{event}\n{}", if *is_delete { "null\n" } else { "" })
    };
    changes.iter().map(event).collect()
}

/// The first change is no delete, so that any file has every column.
fn random_changes(rng: &mut StdRng) -> Vec<Change> {
    let change = |index| Change {
        key: rng.random_range(0..7),
        value: rng.random_range(0..1000),
        version: rng.random_range(0..5),
        is_delete: index > 0 && rng.random_bool(0.3),
    };
    (0..5).map(change).collect::<Vec<_>>()[..rng.random_range(1..=5)].to_vec()
}

/// The latest change of each key, unless it is a delete.
fn upsert_model(files: &BTreeMap<u32, Vec<Change>>, is_ordered: bool) -> Vec<String> {
    let mut latest: BTreeMap<u32, Change> = BTreeMap::new();
    for change in files.values().flatten() {
        if !is_ordered || latest.get(&change.key).is_none_or(|other| change.version >= other.version) {
            latest.insert(change.key, *change);
        }
    }
    sorted_lines(latest.values().filter(|change| !change.is_delete))
}

#[test]
fn an_upsert_feed_with_corrections_late_files_and_archiving_matches_the_model() {
    for seed in seeds(8) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let [is_ordered, is_debezium, has_retention] = [1, 2, 4].map(|bit| seed & bit != 0);
        let keys = [
            "write = 'upsert'\npk = 'key'\n",
            if is_ordered { "order_by = 'version'\n" } else { "" },
            if is_debezium { "" } else { "delete_column = 'op'\n" },
            if has_retention { "retain_n = 1\n" } else { "" },
        ]
        .concat();
        let name = |day: u32| format!("drops/day{day}.{}", if is_debezium { "json" } else { "csv" });
        let save = |folder: &Folder, day: u32, changes: &[Change], rng: &mut StdRng| {
            folder.sandbox.write(&name(day), if is_debezium { debezium(changes, rng) } else { csv(changes, true) });
        };

        let daily = Folder::new(&keys);
        let mut files = BTreeMap::new();
        for today in 1..=DAYS {
            // Odd numbers are left for files that come late.
            let mut days = vec![2 * today];
            days.extend(rng.random_bool(0.5).then(|| rng.random_range(1..2 * today)));
            for day in days {
                files.insert(day, random_changes(rng));
                save(&daily, day, &files[&day], rng);
            }
            let rows = daily.run().unwrap_or_else(|error| {
                assert!(has_retention && error.to_string().contains("put that file back"), "seed {seed}: {error}");
                files.iter().for_each(|(day, changes)| save(&daily, *day, changes, rng));
                daily.run().unwrap()
            });
            assert_eq!(rows, upsert_model(&files, is_ordered), "seed {seed}, day {today}");
            let archived = files.keys().choose(rng).map(|day| daily.sandbox.path(&name(*day)));
            archived.filter(|path| path.exists()).into_iter().for_each(|path| fs::remove_file(path).unwrap());
            if rng.random_bool(0.2) {
                daily.catchment.compact("sales").wait().unwrap();
            }
        }

        let at_once = Folder::new(&keys);
        files.iter().for_each(|(day, changes)| save(&at_once, *day, changes, rng));
        assert_eq!(daily.run().unwrap(), at_once.run().unwrap(), "seed {seed}");
    }
}

#[test]
fn the_load_command_gives_the_same_rows_day_by_day() {
    for seed in seeds(2) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let is_ordered = seed % 2 == 1;
        let flags = format!("--pk key --delete-column op {}", if is_ordered { "--order-by version" } else { "" });
        let sandbox = Sandbox::new();
        let files: BTreeMap<_, _> = (1..=DAYS).map(|day| (day, random_changes(rng))).collect();
        for (day, changes) in &files {
            sandbox.write(&format!("drops/{day}.csv"), csv(changes, true));
            sandbox.ok(&format!("load p.daily drops/{day}.csv {flags}"));
        }
        sandbox.ok(&format!("load p.at_once drops {flags}"));
        let expected = upsert_model(&files, is_ordered).iter().map(|line| line.replace(' ', ",")).collect::<Vec<_>>();
        for table in ["p.daily", "p.at_once"] {
            assert_eq!(sandbox.rows(table), expected.join(" "), "seed {seed}, {table}");
        }
    }
}

#[test]
fn a_merged_folder_is_the_rows_of_the_files_that_are_there() {
    for seed in seeds(4) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let has_pk = seed % 2 == 0;
        let daily = Folder::new(if has_pk { "pk = 'key'" } else { "" });
        let mut files: BTreeMap<u32, Vec<Change>> = BTreeMap::new();
        for step in 0..2 * DAYS {
            let day = rng.random_range(0..5);
            let name = format!("drops/{day}.csv");
            if files.len() > 1 && files.contains_key(&day) && rng.random_bool(0.4) {
                files.remove(&day);
                fs::remove_file(daily.sandbox.path(&name)).unwrap();
            } else {
                // Few keys and values, so that they move between files and sometimes repeat.
                let row = |_| Change {
                    key: rng.random_range(0..30),
                    value: rng.random_range(0..2),
                    version: 0,
                    is_delete: false,
                };
                files.insert(day, (0..2).map(row).collect());
                daily.sandbox.write(&name, csv(&files[&day], false));
            }
            let mut keys: Vec<_> = files.values().flatten().map(|row| row.key).collect();
            keys.sort_unstable();
            if has_pk && keys.windows(2).any(|pair| pair[0] == pair[1]) {
                let error = daily.run().unwrap_err().to_string();
                assert!(error.contains("more than one row with the pk"), "seed {seed}, step {step}: {error}");
            } else {
                assert_eq!(daily.run().unwrap(), sorted_lines(files.values().flatten()), "seed {seed}, step {step}");
            }
        }
    }
}
