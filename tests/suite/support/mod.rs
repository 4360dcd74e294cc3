//! What the tests share: a Catchment in a temporary folder, and rows as SQL or as text.

use std::path::{Path, PathBuf};

use ripple_engine::{
    Catchment, CatchmentOptions, Error, ErrorKind, Pond, Purpose, Reason, Report, Result, Rows, Strategy, TableReport,
    Verdict, Wait,
    arrow::util::display::{ArrayFormatter, FormatOptions},
};
use tempfile::TempDir;

/// A Catchment that is deleted on drop. Its calls block.
pub struct Lake {
    pub catchment: Catchment,
    folder: TempDir,
}

impl Lake {
    pub fn new() -> Self {
        Self::with(Catchment::options())
    }

    pub fn with(options: CatchmentOptions) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { catchment: options.open(&folder).wait().unwrap(), folder }
    }

    /// Wraps a Catchment that is stored elsewhere, such as in an object store.
    pub fn over(catchment: Catchment) -> Self {
        Self { catchment, ..Self::new() }
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// The rows of a query, to write somewhere.
    pub fn rows(&self, sql: &str) -> Rows {
        self.catchment.query(sql).wait().unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The rows of a query as sorted lines, such as `1|a|NULL`.
    pub fn read(&self, sql: &str) -> Vec<String> {
        lines(self.rows(sql))
    }

    /// One run of `pond`, committed unless `ripples` fails.
    pub fn try_run<T>(&self, pond: &str, ripples: impl AsyncFnOnce(&Pond) -> Result<T>) -> Result<Report> {
        let pond = self.catchment.begin(pond).wait()?;
        ripples(&pond).wait()?;
        pond.commit().wait()
    }

    /// As [`try_run`](Self::try_run), but panics on an error.
    #[track_caller]
    pub fn run<T>(&self, pond: &str, ripples: impl AsyncFnOnce(&Pond) -> Result<T>) -> Report {
        self.try_run(pond, ripples).unwrap()
    }

    /// Makes the rows of `sql` the whole state of the merge Trickle `src.{table}`.
    #[track_caller]
    pub fn merge(&self, table: &str, pk: &str, sql: &str) -> Report {
        self.run("src", async |pond| pond.merge_table(table, self.rows(sql)).pk(pk).await)
    }

    /// Upserts the rows of `sql` into `src.{table}`.
    #[track_caller]
    pub fn upsert(&self, table: &str, sql: &str) -> Report {
        self.run("src", async |pond| pond.upsert(table, self.rows(sql)).await)
    }

    /// Deletes the keys that `sql` gives from `src.{table}`.
    #[track_caller]
    pub fn delete(&self, table: &str, sql: &str) -> Report {
        self.run("src", async |pond| pond.delete(table, self.rows(sql)).await)
    }

    /// The report of a run that writes nothing.
    pub fn inspect<T>(&self, pond: &str, purpose: Purpose, ripples: impl AsyncFnOnce(&Pond) -> Result<T>) -> Report {
        let pond = self.catchment.begin(pond).purpose(purpose).wait().unwrap();
        ripples(&pond).wait().unwrap();
        pond.commit().wait().unwrap()
    }

    /// Asserts that every output of `ripples` equals DataFusion's recompute.
    #[track_caller]
    pub fn assert_verified<T>(&self, pond: &str, ripples: impl AsyncFnOnce(&Pond) -> Result<T>) {
        let report = self.inspect(pond, Purpose::Verify, ripples);
        assert!(!report.tables.is_empty());
        for table in report.tables {
            assert_eq!(table.verdict, Some(Verdict::Matches), "{}", table.table);
        }
    }

    /// Every file under a folder of the Catchment, in order.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        fn walk(path: PathBuf) -> Vec<PathBuf> {
            match std::fs::read_dir(&path) {
                Ok(entries) => entries.flat_map(|entry| walk(entry.unwrap().path())).collect(),
                Err(_) => Vec::from_iter(path.exists().then_some(path)),
            }
        }
        let mut files = walk(self.root().join(folder));
        files.sort();
        files
    }
}

/// `rows` as sorted lines, such as `1|a|NULL`.
#[track_caller]
pub fn lines(rows: Rows) -> Vec<String> {
    try_lines(rows).unwrap()
}

/// As [`lines`], but returns an error from the stream.
pub fn try_lines(rows: Rows) -> Result<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in rows.collect().wait()? {
        let columns: Vec<_> = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap()).collect();
        let line = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
        lines.extend((0..batch.num_rows()).map(line));
    }
    lines.sort();
    Ok(lines)
}

/// How the last table of `report` was refreshed, and the rows that it gained and lost.
pub fn outcome(report: &Report) -> (Strategy, Option<Reason>, u64, u64) {
    let TableReport { strategy, reason, added, removed, .. } = report.tables.last().unwrap();
    (*strategy, *reason, *added, *removed)
}

/// Asserts that `result` is an error of `kind` whose message has each of `words`.
#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "`{word}` is not in: {error}");
    }
}

/// The seeds of a property test: `quick` of them, or those that `RIPPLE_SEEDS` gives as a count or as `FIRST..END`.
pub fn seeds(quick: u64) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("RIPPLE_SEEDS") else { return 0..quick };
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    first.parse().unwrap()..end.parse().unwrap()
}
