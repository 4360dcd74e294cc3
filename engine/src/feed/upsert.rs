//! A table that holds the latest row of each pk.
//!
//! For each pk in the given or withdrawn rows: change = its latest row, unless that is a delete - its stored row.
//! In the usual case the given rows are later than all others, so no earlier file's rows are read.

use std::sync::Arc;

use arrow::{
    array::{AsArray, BooleanArray, Int8Array},
    compute::nullif,
    datatypes::Int8Type,
};
use ripple_storage::{
    Draft, Env, OnMismatch, TableView, Target, Written, ZBatch,
    index::{Cursor, KeyRange, Sorter, ZSet},
    manifest::Retention,
    row::{Decoder, Layout},
    schema::Conform,
};

use super::{
    Batches, FeedWrite, Files,
    file_rows::{self, FILE_COLUMN, KIND_COLUMN, ROW_COLUMN, RowKind},
    latest::{Latest, RowOrder},
};
use crate::{Error, Result, parallel_rows::push_all};

/// Applies `batches` and the withdrawn files to the table. Returns the table, and its hidden table if that changed.
pub(super) fn write(
    write: &FeedWrite<'_>,
    order_by: Option<&str>,
    files: Option<&Files>,
    batches: Batches<'_>,
) -> Result<(Written, Option<TableView>)> {
    let FeedWrite { env, staging, target, stored, .. } = *write;
    let mut table = Draft::open(env, staging, stored, target, true)?;
    let view = table.view().clone();
    if view.pk().is_empty() {
        let name = view.name();
        return Err(Error::build(format!("`{name}` has no pk, and this write finds rows by theirs; give it one")));
    }
    let stored_copies = write.file_rows.filter(|_| files.is_some() || order_by.is_some());
    let mut copies = open_copies(write, &view, stored_copies)?;
    let layout = copies.layout().clone();
    let order = RowOrder::new(&view, &layout, order_by, files)?;
    let eraser = ValueEraser::new(&view, &layout, &order)?;

    let given = Sorter::new(env);
    push_all(env, batches, |batch| {
        let batch = ZBatch::uniform(batch, 1).conform(layout.schema())?;
        Ok(given.push_rows(&layout, &eraser.erase_deleted(batch)?)?)
    })?;
    let withdrawn = Sorter::new(env);
    let withdrawn_files = files.map(|files| files.withdrawn.as_slice()).unwrap_or_default();
    file_rows::withdraw(env, copies.view(), withdrawn_files, |batch| Ok(withdrawn.push_rows(&layout, &batch)?))?;
    let withdrawn = withdrawn.finish()?;
    let change = given.finish()?.plus(&withdrawn);

    let expires_rows = files.is_some() && view.table().retention != Retention::default();
    let has_new_rules = files.is_some_and(|files| files.has_new_rules);
    let always_looks_back = order_by.is_some() || expires_rows;
    let looks_back = always_looks_back || has_new_rules || files.is_some_and(|files| !files.are_newest);
    let key_fields = view.pk().len();
    let earlier = if looks_back {
        let keys = (!has_new_rules).then_some(&change);
        copies.with_rows(|rows| rows_of_keys(env, rows, keys, |entry| layout.prefix(entry, key_fields)))?
    } else {
        ZSet::default()
    };

    let resolver = UpsertResolver {
        env,
        table_layout: table.layout().clone(),
        layout: &layout,
        key_fields,
        order: &order,
        eraser: &eraser,
        earlier: &earlier,
        change: &change,
        withdrawn: &withdrawn,
        expires_rows,
        keeps_only_deletes: files.is_none(),
    };
    // `with_rows` tries again if the key index is lost, but it only recognises that from a storage error.
    let resolve = |stored: &ZSet| match resolver.resolve(stored) {
        Err(error) if error.is_state_lost() => Err(ripple_storage::Error::StateLost(error.to_string())),
        resolved => Ok(resolved),
    };
    let (table_change, copies_change) = table.with_rows(resolve)??;
    let written = table.log(&table_change, true)?;

    let copies_change = if files.is_some() { change.plus(&copies_change) } else { copies_change };
    if copies_change.is_empty() {
        return Ok((written, None));
    }
    let keeps_index = always_looks_back || copies.view().table().key_index.is_some();
    Ok((written, Some(copies.log(&copies_change, keeps_index)?.view)))
}

/// Opens the hidden table that holds copies of the files' rows, with the columns and the pk that `table` has now.
fn open_copies<'a>(write: &FeedWrite<'a>, table: &TableView, stored: Option<&TableView>) -> Result<Draft<'a>> {
    let pk = &table.table().pk;
    let open = |on_mismatch| {
        let target = Target { cast: write.target.cast, ..file_rows::target(table, pk, on_mismatch) };
        Draft::open(write.env, write.staging, stored, &target, true)
    };
    // The two schemas differ by more than growth only if this write replaced the table's schema.
    let copies = open(OnMismatch::Evolve).or_else(|_| open(OnMismatch::Replace))?;
    if !copies.view().table().pk.starts_with(pk) {
        return Err(Error::build(format!(
            "the pk of `{}` has its columns in another order than when its files were taken; name them in the earlier \
             order, or drop the table",
            table.name()
        )));
    }
    Ok(copies)
}

/// The entries of `rows` whose key is among those of `keys`; without `keys`, all of them.
fn rows_of_keys(
    env: &Env,
    rows: &ZSet,
    keys: Option<&ZSet>,
    key_of: impl Fn(&[u8]) -> &[u8],
) -> ripple_storage::Result<ZSet> {
    keys.map_or(Ok(()), |keys| rows.prefetch(keys, &key_of))?;
    Sorter::collect(env, |found| {
        let mut rows = rows.cursor();
        let mut copy = |prefix: &[u8]| {
            rows.seek(prefix)?;
            while rows.advance()? {
                found.push(rows.entry(), rows.change())?;
            }
            Ok(())
        };
        match keys {
            Some(keys) => keys.for_each_key(KeyRange::default(), &key_of, copy),
            None => copy(&[]),
        }
    })
}

/// Works out the change to the table, one pk at a time.
struct UpsertResolver<'a> {
    env: &'a Env,
    table_layout: Layout,
    /// The layout of tagged rows, whose first `key_fields` fields are the table's pk.
    layout: &'a Layout,
    key_fields: usize,
    order: &'a RowOrder<'a>,
    eraser: &'a ValueEraser,
    /// The tagged rows of earlier runs that may affect the result.
    earlier: &'a ZSet,
    /// The new rows with positive weights, and the withdrawn rows with negative weights.
    change: &'a ZSet,
    withdrawn: &'a ZSet,
    /// Whether replaced rows have their values erased, because the table limits its history.
    expires_rows: bool,
    /// Whether the hidden table stores only deletes. They stop an older row that arrives late from coming back.
    keeps_only_deletes: bool,
}

impl UpsertResolver<'_> {
    /// The encoded pk of a tagged row.
    fn key<'e>(&self, entry: &'e [u8]) -> &'e [u8] {
        self.layout.prefix(entry, self.key_fields)
    }

    /// The change to the table, whose rows are `stored`, and a further change to the hidden table.
    fn resolve(&self, stored: &ZSet) -> Result<(ZSet, ZSet)> {
        stored.prefetch(self.change, |entry| self.key(entry))?;
        let table_change = Sorter::new(self.env);
        let copies_change = Sorter::new(self.env);
        let ranges = self.change.split_for(self.env.threads(), |entry| self.key(entry));
        self.env.parallel(ranges, |range| self.resolve_range(stored, range, &table_change, &copies_change))?;
        Ok((table_change.finish()?, copies_change.finish()?))
    }

    /// Does the work of [`Self::resolve`] for the pks in `range`, and pushes the changes to `table` and `copies`.
    fn resolve_range(&self, stored: &ZSet, range: KeyRange, table: &Sorter, copies: &Sorter) -> Result<()> {
        let mut rows = Cursor::new(self.earlier, self.change).within(range);
        let mut stored = stored.cursor();
        let mut withdrawn = self.withdrawn.cursor();
        let mut table_change = table.collector();
        let mut copies_change = copies.collector();
        let mut winners = EntryBatcher::new(self.layout, |batch| {
            Ok(table.push_rows(&self.table_layout, &batch.conform(self.table_layout.schema())?)?)
        });
        let mut losers =
            EntryBatcher::new(self.layout, |batch| Ok(copies.push_rows(self.layout, &self.eraser.expire(batch)?)?));

        let mut winner = Vec::new();
        let mut next_key = None;
        rows.next_key(&mut next_key, |entry| self.key(entry))?;
        while let Some(key) = &next_key {
            stored.seek(key)?;
            let stored_row = stored.advance()?.then(|| stored.entry());
            withdrawn.seek(key)?;
            // The stored row may have come from the file that is being corrected.
            let is_corrected = withdrawn.advance()?;
            winner.clear();
            let latest = self.order.latest(&mut rows, key, stored_row.filter(|_| !is_corrected), &mut winner)?;
            match latest {
                Latest::Tagged(RowKind::Row) => winners.push(&winner)?,
                Latest::Tagged(RowKind::Expired) => return Err(self.order.expired(&winner)),
                Latest::Tagged(RowKind::Delete) if self.keeps_only_deletes && self.order.value(&winner).is_some() => {
                    rows.seek(&winner)?;
                    if rows.advance()? && rows.before() == 0 {
                        copies_change.push(&winner, 1)?;
                    }
                }
                Latest::Tagged(RowKind::Delete) | Latest::Stored | Latest::Nothing => {}
            }
            if let Some(row) = stored_row.filter(|_| !matches!(latest, Latest::Stored)) {
                table_change.push(row, -1)?;
            }
            if self.expires_rows {
                rows.seek(key)?;
                while rows.advance()? {
                    let entry = rows.entry();
                    if rows.after() > 0 && entry != winner && self.order.kind(entry) == RowKind::Row {
                        copies_change.push(entry, -1)?;
                        losers.push(entry)?;
                    }
                }
            }
            rows.next_key(&mut next_key, |entry| self.key(entry))?;
        }
        winners.flush()?;
        losers.flush()
    }
}

/// Decodes entries, and passes them to a callback in batches.
struct EntryBatcher<F> {
    decoder: Decoder,
    take: F,
}

impl<F: FnMut(ZBatch) -> Result<()>> EntryBatcher<F> {
    fn new(layout: &Layout, take: F) -> Self {
        Self { decoder: layout.decoder(), take }
    }

    fn push(&mut self, entry: &[u8]) -> Result<()> {
        self.decoder.push(entry, 1)?;
        if self.decoder.is_full() { self.flush() } else { Ok(()) }
    }

    /// Passes on the entries that are still buffered.
    fn flush(&mut self) -> Result<()> {
        if self.decoder.is_empty() { Ok(()) } else { (self.take)(self.decoder.finish()?) }
    }
}

/// Erases the values of tagged rows that are only needed for their place in the order.
struct ValueEraser {
    /// The tags, the pk and the `order_by` column.
    kept_columns: Vec<usize>,
    kind_column: usize,
}

impl ValueEraser {
    fn new(table: &TableView, layout: &Layout, order: &RowOrder<'_>) -> Result<Self> {
        let names = table.table().pk.iter().map(String::as_str).chain([FILE_COLUMN, ROW_COLUMN, KIND_COLUMN]);
        let mut kept_columns = names.map(|name| layout.schema().index_of(name)).collect::<Result<Vec<_>, _>>()?;
        kept_columns.extend(order.column());
        Ok(Self { kept_columns, kind_column: layout.schema().index_of(KIND_COLUMN)? })
    }

    /// `batch`, with no values in the rows that are not of the kind [`RowKind::Row`].
    fn erase_deleted(&self, batch: ZBatch) -> Result<ZBatch> {
        let kinds = batch.rows.column(self.kind_column).as_primitive::<Int8Type>();
        let is_erased = BooleanArray::from_unary(kinds, |kind| kind != RowKind::Row as i8);
        if is_erased.true_count() == 0 {
            return Ok(batch);
        }
        let (schema, mut columns, _) = batch.rows.into_parts();
        for (_, column) in columns.iter_mut().enumerate().filter(|(index, _)| !self.kept_columns.contains(index)) {
            *column = nullif(column, &is_erased)?;
        }
        Ok(ZBatch::new(schema, columns, batch.weights)?)
    }

    /// `batch`, as rows of the kind [`RowKind::Expired`].
    fn expire(&self, batch: ZBatch) -> Result<ZBatch> {
        let (schema, mut columns, len) = batch.rows.into_parts();
        columns[self.kind_column] = Arc::new(Int8Array::from_value(RowKind::Expired as i8, len));
        self.erase_deleted(ZBatch::new(schema, columns, batch.weights)?)
    }
}
