//! A table that takes a database's log of inserts, updates and deletes, of any length, in one write.
//!
//! For each pk in the log: change = the row of its last edit, unless that is a delete - its stored row.
//!
//! An edit may leave out values that did not change. Each is found by walking back through the row's earlier edits,
//! under its earlier pk if that changed, and at last in the stored row.

use arrow::array::RecordBatch;
use ripple_storage::{
    Draft, Env, Written, ZBatch,
    index::{Cursor, KeyRange, Sorter, ZSet},
    row::Layout,
    schema::Conform,
};

use super::FeedWrite;
use crate::{Error, Result};

/// What one row of an [`EditLog`] does.
#[derive(Debug, Clone)]
pub enum Edit {
    /// The row replaces any row of its pk.
    Put,
    /// As `Put`, but the columns at the positions `kept`, which are outside the pk, keep their values.
    Update {
        /// The columns whose values the edit leaves out.
        kept: Vec<usize>,
        /// Whether the pk changed. The edit before it, in the same batch, then deletes the old pk.
        has_moved: bool,
    },
    /// The row of its pk is removed.
    Delete,
}

// In the sorter, an edit is its key, its inverted number, one of these tags and what that tag says. So the last edit of
// a key comes first. The two halves of a move share a number, and the tags' order lets the new row win.

/// The rest of the row follows.
const PUT: u8 = 0;
/// These follow: a byte for each column that is 1 if the column is kept, the row's earlier key, and the rest of the row.
const UPDATE: u8 = 1;
const DELETE: u8 = 2;

/// Collects edits in the order in which they happened. It spills to disk.
#[derive(Debug)]
pub struct EditLog {
    env: Env,
    layout: Layout,
    sorter: Sorter,
    /// The number of the last edit. The first is 1.
    number: u64,
    is_cleared: bool,
}

impl EditLog {
    pub(crate) fn new(env: Env, layout: Layout) -> Self {
        Self { sorter: Sorter::new(&env), env, layout, number: 0, is_cleared: false }
    }

    /// Adds one edit for each of `rows`.
    ///
    /// # Errors
    /// If the rows do not have the log's columns, or cannot be spilled.
    pub fn push(&mut self, rows: RecordBatch, edits: &[Edit]) -> Result<()> {
        let Self { layout, sorter, number, .. } = self;
        let entries = layout.encode(&ZBatch::uniform(rows, 1).conform(layout.schema())?)?;
        let mut collector = sorter.collector();
        let mut bytes = Vec::new();
        let mut previous_key: &[u8] = &[];
        for ((entry, _), edit) in entries.iter().zip(edits) {
            let (key, rest) = entry.split_at(layout.key(entry).len());
            *number += u64::from(!matches!(edit, Edit::Update { has_moved: true, .. }));
            key.clone_into(&mut bytes);
            bytes.extend((!*number).to_be_bytes());
            match edit {
                Edit::Put => bytes.push(PUT),
                Edit::Update { kept, has_moved } => {
                    bytes.push(UPDATE);
                    bytes.extend((0..layout.schema().fields().len()).map(|column| u8::from(kept.contains(&column))));
                    bytes.extend(if *has_moved { previous_key } else { key });
                }
                Edit::Delete => bytes.push(DELETE),
            }
            if !matches!(edit, Edit::Delete) {
                bytes.extend(rest);
            }
            collector.push(&bytes, 1)?;
            previous_key = key;
        }
        Ok(())
    }

    /// Removes all rows: the stored ones, and those of the edits so far.
    pub fn clear(&mut self) {
        self.sorter = Sorter::new(&self.env);
        self.is_cleared = true;
    }

    pub(crate) fn finish(self) -> Result<Edits> {
        Ok(Edits { sorted: self.sorter.finish()?, layout: self.layout, is_cleared: self.is_cleared })
    }
}

/// The edits of an [`EditLog`], sorted by key.
#[derive(Debug, Clone)]
pub struct Edits {
    sorted: ZSet,
    layout: Layout,
    is_cleared: bool,
}

/// One of the sorted edits.
struct SortedEdit<'a> {
    key: &'a [u8],
    number: u64,
    tag: u8,
    /// For each column, whether it is kept. Only an update has any.
    kept: &'a [u8],
    earlier_key: &'a [u8],
    /// The row's entry after its key.
    rest: &'a [u8],
}

impl SortedEdit<'_> {
    fn keeps(&self, column: usize) -> bool {
        self.kept.get(column) == Some(&1)
    }

    fn entry(&self) -> Vec<u8> {
        [self.key, self.rest].concat()
    }
}

type StorageResult<T> = ripple_storage::Result<T>;

impl Edits {
    /// Applies the edits to the table.
    pub(super) fn write(&self, write: &FeedWrite<'_>) -> Result<Written> {
        let FeedWrite { env, staging, target, stored, .. } = *write;
        let mut table = Draft::open(env, staging, stored, target, true)?;
        let name = table.view().name().to_owned();
        if table.layout().schema() != self.layout.schema() {
            return Err(Error::delta(format!("`{name}` has other columns than its source; drop it to copy it again")));
        }
        let change = match self.sorted.is_empty() && !self.is_cleared {
            true => ZSet::default(),
            false => table.with_rows(|stored| self.change(env, &name, stored))?,
        };
        Ok(table.log(&change, true)?)
    }

    /// The change to the table `name`, whose rows are `stored`.
    fn change(&self, env: &Env, name: &str, stored: &ZSet) -> StorageResult<ZSet> {
        let change = Sorter::new(env);
        let nothing = ZSet::default();
        if self.is_cleared {
            let mut removed = change.collector();
            let mut rows = stored.cursor();
            while rows.advance()? {
                removed.push(rows.entry(), -rows.change())?;
            }
        }
        let stored = if self.is_cleared { &nothing } else { stored };
        stored.prefetch(&self.sorted, |entry| self.layout.key(entry))?;
        let ranges = self.sorted.split_for(env.threads(), |entry| self.layout.key(entry));
        env.parallel(ranges, |range| self.change_in(range, name, stored, &change))?;
        change.finish()
    }

    /// Pushes the change to the keys in `range`.
    fn change_in(&self, range: KeyRange, name: &str, stored: &ZSet, change: &Sorter) -> StorageResult<()> {
        let mut change = change.collector();
        let mut edits = self.sorted.cursor().within(range);
        let mut earlier_edits = self.sorted.cursor();
        let mut stored = stored.cursor();
        let mut key = Vec::new();
        while edits.advance()? {
            if !key.is_empty() && edits.entry().starts_with(&key) {
                continue;
            }
            let last = self.parse(edits.entry());
            last.key.clone_into(&mut key);
            match last.tag {
                PUT => change.push(&last.entry(), 1)?,
                UPDATE => {
                    let row = self.complete(&last, &mut earlier_edits, &mut stored)?;
                    change.push(&row.ok_or_else(|| self.lost_row(name, &last.entry()))?, 1)?;
                }
                _ => {}
            }
            stored.seek(&key)?;
            if stored.advance()? {
                change.push(stored.entry(), -1)?;
            }
        }
        Ok(())
    }

    /// The entry of the row after `update`, with its kept values. `None` if there was no row to update.
    fn complete(&self, update: &SortedEdit, edits: &mut Cursor, stored: &mut Cursor) -> StorageResult<Option<Vec<u8>>> {
        let entry = update.entry();
        let known = |(column, bytes): (usize, &[u8])| (!update.keeps(column)).then(|| bytes.to_vec());
        let mut fields: Vec<_> = self.layout.split(&entry).map(known).collect();
        let mut key = update.earlier_key.to_vec();
        let mut number = update.number;
        while fields.contains(&None) {
            edits.seek_from(&[&key[..], &(!(number - 1)).to_be_bytes()].concat(), key.len())?;
            let earlier = edits.advance()?.then(|| self.parse(edits.entry()));
            let row = match &earlier {
                Some(edit) if edit.tag == DELETE => return Ok(None),
                Some(edit) => edit.entry(),
                None => {
                    stored.seek(&key)?;
                    if !stored.advance()? {
                        return Ok(None);
                    }
                    stored.entry().to_vec()
                }
            };
            for (field, (column, bytes)) in fields.iter_mut().zip(self.layout.split(&row)) {
                if field.is_none() && !earlier.as_ref().is_some_and(|edit| edit.keeps(column)) {
                    *field = Some(bytes.to_vec());
                }
            }
            if let Some(edit) = earlier {
                edit.earlier_key.clone_into(&mut key);
                number = edit.number;
            }
        }
        Ok(Some(fields.into_iter().flatten().flatten().collect()))
    }

    fn parse<'a>(&self, bytes: &'a [u8]) -> SortedEdit<'a> {
        let (key, rest) = bytes.split_at(self.layout.key(bytes).len());
        let ([number @ .., tag], rest) = rest.split_first_chunk::<9>().expect("`push` wrote a number and a tag");
        let is_update = *tag == UPDATE;
        let (kept, rest) = rest.split_at(if is_update { self.layout.schema().fields().len() } else { 0 });
        let (earlier_key, rest) = rest.split_at(if is_update { self.layout.key(rest).len() } else { 0 });
        SortedEdit { key, number: !u64::from_be_bytes(*number), tag: *tag, kept, earlier_key, rest }
    }

    fn lost_row(&self, name: &str, entry: &[u8]) -> ripple_storage::Error {
        let key = self.layout.describe_key(entry);
        ripple_storage::Error::Delta(format!(
            "the source updated the row with the pk {key}, which `{name}` does not hold; drop the table to copy it again"
        ))
    }
}
