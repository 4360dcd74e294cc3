//! Reads files and writes their rows to a table. Every kind of load goes through here.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use ripple_engine::{
    Error, ErrorKind, Pond, Result, Rows, TableInfo,
    internal::{
        blocking,
        loads::{Feed, load_state, set_input_memory, tagged_schema, threads, write_feed},
    },
};

use super::{
    Load,
    rows::{PendingFile, RowTagger, plain_rows},
};
use crate::{
    input::{
        Batches, Input, InputFile, TargetTable,
        debezium::{EventFile, is_envelope_column},
        guess_input,
        options::JsonPath,
    },
    observer::SharedObserver,
    write::{Mode, with_table_options, write_rows},
};

/// How rows reach their table.
#[derive(Debug, Clone)]
pub enum WriteMethod {
    /// An ordinary write, which does not record the file that a row came from.
    Plain(Mode),
    /// Each row is tagged with its file.
    Feed(Feed),
}

/// What the reader needs to know of the table `stored`, if it exists.
pub fn reader_target(pond: &Pond, load: &Load, stored: Option<&TableInfo>) -> TargetTable {
    TargetTable {
        schema: stored.filter(|_| !load.options.replace_schema).map(|table| table.schema.clone()),
        // If the memory cannot be read, the reader only refuses more of what is ambiguous. No row is misread.
        memory: serde_json::from_value(load_state(pond, &load.table).input_memory).unwrap_or_default(),
        pk: load.pk(stored).to_vec(),
        threads: threads(pond),
        only_for_text: false,
    }
}

/// Writes the rows of `pending_files`, and returns how many there were. After an error the run must not be committed.
pub async fn write(
    pond: &Pond,
    load: &Load,
    method: WriteMethod,
    pending_files: Vec<PendingFile>,
    observer: &SharedObserver,
) -> Result<u64> {
    let stored = pond.table_info(&load.table).await?;
    let files: Vec<_> = pending_files.iter().map(|pending| pending.file.clone()).collect();
    let writer = LoadWriter { pond, load, stored: stored.as_ref(), method, observer };
    let written = writer.write(pending_files).await;
    // This is checked first, because a file that changed may be the cause of any other error.
    files.iter().try_for_each(InputFile::check_unchanged)?;
    let rows_read = written?;

    let had_rows = stored.is_some_and(|table| table.rows > 0);
    if rows_read == 0 && had_rows && !load.allow_empty {
        let emptied = pond.table_info(&load.table).await?.filter(|table| table.rows == 0);
        emptied.map_or(Ok(()), |table| Err(would_empty(load, &table, &files)))?;
    }
    Ok(rows_read)
}

/// The error for files with no rows, which would empty `table`.
fn would_empty(load: &Load, table: &TableInfo, files: &[InputFile]) -> Error {
    let subject = match files {
        [file] => format!("{file} has"),
        _ => "the files have".to_owned(),
    };
    let mode = load.mode;
    let message = format!(
        "{subject} no rows, which would empty `{}.{}`; if that is meant, say so: `load` takes --mode {mode}, and \
         pond.toml takes allow_empty = true",
        table.pond, table.name
    );
    Error::new(ErrorKind::Input, message)
}

/// Writes the files of one load.
struct LoadWriter<'a> {
    pond: &'a Pond,
    load: &'a Load,
    stored: Option<&'a TableInfo>,
    method: WriteMethod,
    observer: &'a SharedObserver,
}

impl LoadWriter<'_> {
    /// Reads and writes the files, and starts again if types that were guessed from a sample prove wrong.
    async fn write(&self, pending_files: Vec<PendingFile>) -> Result<u64> {
        let Self { pond, load, stored, observer, .. } = *self;
        let (pending_files, has_events) = self.flatten_debezium(pending_files).await?;
        if pending_files.is_empty() {
            return self.write_no_rows().await.map(|()| 0);
        }
        let files = pending_files.iter().map(|pending| pending.file.clone()).collect();
        let mut read = load.read.clone();
        if has_events {
            // The row of a single event must not be taken for a wrapper around rows.
            read.json_path = Some(JsonPath::default());
        }
        let mut input = guess_input(files, &read, reader_target(pond, load, stored), observer).await?;
        let rows_read = loop {
            match self.write_input(&input, &pending_files).await {
                Ok(rows_read) => break rows_read,
                Err(error) => input = input.corrected(observer).await?.ok_or(error)?,
            }
        };
        set_input_memory(pond, &load.table, serde_json::to_value(input.memory()).unwrap_or_default());
        Ok(rows_read)
    }

    /// Replaces each file of Debezium's events with a file of plain rows, and says whether there was any. A file of
    /// only tombstones is left out.
    async fn flatten_debezium(&self, pending_files: Vec<PendingFile>) -> Result<(Vec<PendingFile>, bool)> {
        let pk = self.load.pk(self.stored).to_vec();
        if !matches!(self.load.mode, Mode::Upsert | Mode::Merge) || pk.iter().all(|column| is_envelope_column(column)) {
            return Ok((pending_files, false));
        }
        let load = self.load.clone();
        let observer = self.observer.clone();
        blocking(move || {
            let mut flat = Vec::new();
            let mut has_events = false;
            for pending in pending_files {
                let Some(events) = EventFile::open(&pending.file, &load.read, &observer)? else {
                    flat.push(pending);
                    continue;
                };
                if load.mode != Mode::Upsert {
                    return Err(pending.file.error(
                        "these are Debezium's change events, not a table's whole state; `load` takes them with --mode \
                         upsert, and pond.toml with write = \"upsert\"",
                    ));
                }
                has_events = true;
                flat.extend(
                    events.flatten(&pk, load.changes.order_by.as_deref())?.map(|file| PendingFile { file, ..pending }),
                );
            }
            Ok((flat, has_events))
        })
        .await
    }

    /// Makes a write with no rows, which still withdraws files and gives the table its new options.
    async fn write_no_rows(&self) -> Result<()> {
        let nothing = || Error::new(ErrorKind::Input, "the files hold no row, so they make no table yet");
        let schema = &self.stored.ok_or_else(nothing)?.schema;
        let schema = if matches!(self.method, WriteMethod::Feed(_)) { tagged_schema(schema) } else { schema.clone() };
        self.write_rows(Rows::from_batches(schema, Vec::new())).await
    }

    /// Makes one attempt to write the rows of `input`, and returns how many there were.
    async fn write_input(&self, input: &Input, pending_files: &[PendingFile]) -> Result<u64> {
        let (schema, batches) = match &self.method {
            WriteMethod::Plain(_) => (input.schema.clone(), plain_rows(input, pending_files)),
            WriteMethod::Feed(feed) => {
                let tagger = RowTagger::new(self.load, feed, &input.schema, self.stored)?;
                self.warn_of_filled_columns(&tagger, pending_files);
                (tagger.schema(), tagger.rows(input, pending_files))
            }
        };
        self.observer.start(&format!("loading {}", self.load.table), input.rows);
        let rows_read = Arc::new(AtomicU64::new(0));
        self.write_rows(Rows::from_iter(schema, counted(batches, rows_read.clone()))).await?;
        Ok(rows_read.load(Relaxed))
    }

    /// Warns of the table's columns that the files lack. There is no warning with a delete column, because a file of
    /// deletes needs only the pk.
    fn warn_of_filled_columns(&self, tagger: &RowTagger, pending_files: &[PendingFile]) {
        let Some(PendingFile { file, .. }) =
            pending_files.first().filter(|_| self.load.changes.delete_column.is_none())
        else {
            return;
        };
        for name in tagger.filled_columns() {
            self.observer.warn(&format!("{file}: there is no column `{name}`, so it is NULL in these rows"));
        }
    }

    /// Passes `rows` to the engine.
    async fn write_rows(&self, rows: Rows) -> Result<()> {
        let Load { table, options, .. } = self.load;
        match &self.method {
            WriteMethod::Plain(mode) => write_rows(self.pond, table, *mode, options, rows).await.map(drop),
            WriteMethod::Feed(feed) => {
                with_table_options(write_feed(self.pond, table, feed.clone(), rows), options).await.map(drop)
            }
        }
    }
}

/// Passes `batches` through, and adds their number of rows to `rows`.
fn counted(batches: Batches, rows: Arc<AtomicU64>) -> Batches {
    Box::new(batches.inspect(move |batch| {
        rows.fetch_add(batch.as_ref().map_or(0, |batch| batch.num_rows() as u64), Relaxed);
    }))
}
