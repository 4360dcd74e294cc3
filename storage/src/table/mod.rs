//! Reads and writes one table.

mod ascending;
mod changes;
mod copy;
mod direct;
mod draft;
mod erasure;
mod files;
mod history;
mod prefetch;
mod removals;
mod rewrite;
mod rules;
mod scan;
mod target;
mod timeline;
mod unsorted;
mod writer;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

pub use changes::Changes;
pub(crate) use changes::show_time;
pub use draft::{Draft, Written};
pub use erasure::Erasure;
pub(crate) use files::{write_in_order, write_ranges};
pub use history::{History, HistoryIndexes};
pub use prefetch::Prefetch;
pub use rules::repeated_key;
pub use scan::{Batches, Part, Scan, Share};
pub use target::{OnMismatch, Target};
pub use timeline::{Timeline, TimelineWriter};
pub use writer::{Checks, Needs, Prepared, TableWriter, Write};

use crate::{
    BATCH_BYTES, BATCH_ROWS, Env, Error, Result, SystemClock, batch_rows,
    manifest::{DataFile, Mode, Position, Table},
    names,
    parquet_file::FileReader,
    row::Layout,
    schema,
    store::{Blob, Folder},
};

/// One version of one table, which can be read for as long as its files are kept.
#[derive(Debug, Clone)]
pub struct TableView {
    folder: Folder,
    name: String,
    table: Arc<Table>,
    schema: SchemaRef,
    pk: Vec<usize>,
    /// A bare file, held open, and its identity.
    bare: Option<(Arc<dyn Blob>, u64)>,
}

impl TableView {
    /// A view of `table`, which is called `name` in the Pond at `folder`.
    pub fn new(folder: Folder, name: &str, table: Arc<Table>) -> Self {
        let schema = schema::arrow_schema(&table.columns);
        let pk = table.pk.iter().filter_map(|name| schema.index_of(name).ok()).collect();
        Self { folder, name: name.to_owned(), table, schema, pk, bare: None }
    }

    /// Opens the bare file `data/{name}.parquet` as a plain table.
    pub(crate) fn bare(folder: Folder, name: &str) -> Result<Self> {
        let path = format!("data/{name}.parquet");
        let place = folder.locate(&path);
        let failed = |error| Error::io("read", &place, error);
        let stat = || folder.store().stat(&folder.path(&path)).map_err(failed);
        let listed = stat()?;
        let blob = folder.open(&path).map_err(failed)?;
        if stat()? != listed {
            return Err(Error::Conflict(format!("{place} was replaced while it was being opened; run again")));
        }
        let mut file = DataFile { path, rows: 0, row_groups: 0, bytes: listed.bytes, tail: listed.bytes, crc: None };
        let reader = FileReader::new(&Env::new(Arc::new(SystemClock), 1, 0), &folder, &file, Some(blob.clone()));
        let metadata = reader.metadata()?;
        file.rows = metadata.metadata().file_metadata().num_rows().unsigned_abs();
        file.row_groups = metadata.metadata().num_row_groups();
        let columns =
            schema::columns_of(&*reader.schema()?).map_err(|error| Error::Storage(format!("{place}: {error}")))?;
        let table = Table { rows: file.rows, base: vec![file], ..Table::empty(Mode::Plain, columns, listed.modified) };
        Ok(Self { bare: Some((blob, listed.identity)), ..Self::new(folder, name, Arc::new(table)) })
    }

    /// A view with the same name and folder, and with `table` as its content.
    pub fn with(&self, table: Table) -> Self {
        Self::new(self.folder.clone(), &self.name, Arc::new(table))
    }

    /// Its Pond's folder.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Its name, spelled as stored.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its name with its Pond's, as `pond.table`.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.folder.pond(), self.name)
    }

    /// Its entry in the manifest.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Its columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The positions of its pk columns.
    pub fn pk(&self) -> &[usize] {
        &self.pk
    }

    /// The positions of all of its columns.
    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.schema.fields().len()).collect()
    }

    /// The position by which a [`scan`](Self::scan) reads each row's stamp.
    pub fn stamp_column(&self) -> usize {
        self.schema.fields().len() + 1
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.bare.is_some()
    }

    /// Refuses to change a Parquet file that another tool put there.
    pub fn check_not_bare(&self) -> Result<()> {
        let Some(file) = self.table.base.first().filter(|_| self.is_bare()) else { return Ok(()) };
        let name = &self.name;
        let place = self.folder.locate(&file.path);
        Err(Error::Invalid(format!("`{name}` is the bare file {place}; replace or remove that file instead")))
    }

    /// About how many of its rows fit in a batch, estimated from the size of its files.
    pub fn batch_rows(&self) -> usize {
        let (bytes, rows) =
            self.table.files().fold((0, 0), |(bytes, rows), file| (bytes + file.bytes, rows + file.rows));
        // In a small table, most of the bytes are footers.
        let by_size = if bytes < BATCH_BYTES as u64 { BATCH_ROWS } else { batch_rows(bytes as usize, rows as usize) };
        // Numbers that compress to almost nothing still take eight bytes each in a batch.
        by_size.min(batch_rows(8 * self.schema.fields().len(), 1))
    }

    /// Identifies this version of the table.
    pub fn position(&self) -> Position {
        // The hash is stored in manifests, so its input is JSON whose form the format defines.
        let shape = serde_json::to_vec(&(&self.table.columns, &self.table.pk)).expect("names and types are JSON");
        let identity = self.bare.as_ref().map_or(self.table.created as u64, |(_, identity)| identity >> 11);
        Position {
            stamp: self.table.changed(),
            identity: self.identity_as(&self.name, identity),
            schema: twox_hash::XxHash3_64::oneshot(&shape) >> 11,
            erased: self.table.erased,
            horizon: None,
        }
    }

    /// `identity` for a reader that knows the table as `name`. Tables of one run have the same stamps, so one that takes
    /// the name of another must be told apart by its first name.
    pub fn identity_as(&self, name: &str, identity: u64) -> u64 {
        match self.table.renames.first().filter(|first| !names::same(&first.from, name)) {
            Some(first) => twox_hash::XxHash3_64::oneshot_with_seed(identity, first.from.as_bytes()) >> 11,
            None => identity,
        }
    }

    /// The layout of its rows as entries. The key is the pk, or the whole row if it has no pk.
    pub fn layout(&self) -> Result<Layout> {
        match self.pk.as_slice() {
            [] => Layout::whole_row(self.schema.clone()),
            pk => Layout::keyed(self.schema.clone(), pk),
        }
    }

    /// Reads every data file, and verifies its checksums.
    pub fn check_files(&self, env: &Env) -> Result<()> {
        env.parallel(self.table.files().collect(), |file| self.reader(env, file).check()).map(drop)
    }

    /// Whether every value of a column, in the log too, can be read exactly as the type that `column` gives it.
    fn fits(&self, env: &Env, column: schema::Column) -> Result<bool> {
        let wanted = schema::arrow_schema(&[column]);
        let check = |file| {
            let reader = self.reader(env, file);
            (0..reader.row_groups())
                .try_for_each(|group| reader.read(group, &wanted, &[])?.try_for_each(|rows| rows.map(drop)))
        };
        match self.table.files().try_for_each(check) {
            Err(Error::Schema(_)) => Ok(false),
            checked => checked.map(|()| true),
        }
    }

    /// A reader of one of its files.
    pub(crate) fn reader(&self, env: &Env, file: &DataFile) -> Arc<FileReader> {
        Arc::new(FileReader::new(env, &self.folder, file, self.bare.as_ref().map(|(blob, _)| blob.clone())))
    }
}
