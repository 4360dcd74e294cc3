//! Writes a table's files again without the rows of an [`Erasure`].
//!
//! Only the base files and segments that hold such a row are written. A segment keeps its stamps even if it loses all
//! of its rows, so the table's past runs and its time of last change stay as they were.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{AsArray, Int64Array, RecordBatch},
    datatypes::{Int64Type, SchemaRef},
};

use super::{
    TableView,
    erasure::{Erasure, has_prefix},
    timeline::SegmentWriter,
};
use crate::{
    Env, Result, Staging, ZBatch,
    index::{Index, IndexWriter},
    manifest::{DataFile, Mode, Segment, Table},
    parquet_file::FileSeries,
    schema::{Conform, log_schema},
};

/// For each row of [`Erasure::copies`], how many copies are still to be erased.
type CopiesLeft = HashMap<Vec<u8>, i64>;

/// The rewriting of one table.
struct Rewrite<'a> {
    env: &'a Env,
    staging: &'a Staging,
    view: &'a TableView,
    erasure: &'a Erasure,
}

impl TableView {
    /// The table without the rows of `erasure`, and marked as erased by this run.
    pub fn without(&self, env: &Env, staging: &Staging, erasure: &Erasure) -> Result<Self> {
        let rewrite = Rewrite { env, staging, view: self, erasure };
        let affected = env.parallel(self.table.files().collect(), |file| rewrite.may_affect(file))?;
        let mut affected = affected.into_iter();
        let mut left = CopiesLeft::new();
        let mut copies = erasure.copies.cursor();
        while copies.advance()? {
            left.insert(copies.entry().to_vec(), copies.change());
        }
        // The base and the folded segments hold the same copies.
        let mut left_in_folded = left.clone();

        let mut table = Table { base: Vec::new(), erased: Some(staging.stamp()), ..Table::clone(&self.table) };
        for (file, is_affected) in self.table.base.iter().zip(affected.by_ref()) {
            table.base.extend(if is_affected { rewrite.base_file(file, &mut left)? } else { vec![file.clone()] });
        }
        for (number, segment) in table.log.iter_mut().enumerate() {
            if affected.by_ref().take(segment.files.len()).filter(|is_affected| *is_affected).count() > 0 {
                let left = if number < self.table.folded { &mut left_in_folded } else { &mut left };
                *segment = rewrite.segment(segment, left)?;
            }
        }
        let in_base: u64 = table.base.iter().map(|file| file.rows).sum();
        let pending: crate::manifest::Tally = table.pending().iter().map(|segment| segment.tally).sum();
        table.rows = match table.mode {
            Mode::Ledger => table.logged_rows(),
            _ => (in_base + pending.added).saturating_sub(pending.removed),
        };
        if table.key_index.is_some() && table.files().ne(self.table.files()) {
            let writer = IndexWriter::new(env, staging);
            table.key_index = Some(writer.add(&Index::default(), &self.with(table.clone()).sorted_rows(env)?, None)?);
            writer.finish()?;
        }
        Ok(self.with(table))
    }
}

impl Rewrite<'_> {
    /// Whether `file` has a row with the key of an erased row. Only the key's columns are read.
    fn may_affect(&self, file: &DataFile) -> Result<bool> {
        let table = &self.erasure.table;
        let layout = table.layout()?;
        let key = if table.pk.is_empty() { table.schema.clone() } else { Arc::new(table.schema.project(&table.pk)?) };
        let mut erased = self.erasure.entries.plus(&self.erasure.copies).cursor();
        let mut is_affected = false;
        self.read(file, &key, |rows| {
            for (key, _) in layout.encode_keys(&ZBatch::uniform(rows, 1).conform(layout.schema())?)?.iter() {
                is_affected = is_affected || has_prefix(&mut erased, key)?;
            }
            Ok(())
        })?;
        Ok(is_affected)
    }

    /// The files that take the place of `file`, with its other rows in the same order.
    fn base_file(&self, file: &DataFile, left: &mut CopiesLeft) -> Result<Vec<DataFile>> {
        let mut files = FileSeries::new(self.env, self.staging, self.view.name(), self.view.schema.clone());
        self.read(file, &self.view.schema, |rows| files.write(&self.remaining(ZBatch::uniform(rows, 1), left)?.rows))?;
        files.finish()
    }

    /// The segment that takes the place of `old`.
    fn segment(&self, old: &Segment, left: &mut CopiesLeft) -> Result<Segment> {
        let schema = log_schema(&self.view.schema);
        let weight_column = self.view.schema.fields().len();
        let mut writer = SegmentWriter::new(self.env, self.staging, self.view);
        for file in &old.files {
            self.read(file, &schema, |rows| {
                let weights = rows.column(weight_column).as_primitive::<Int64Type>().values().clone();
                let ZBatch { rows, weights } = self.remaining(ZBatch { rows, weights }, left)?;
                let (schema, mut columns, len) = rows.into_parts();
                columns[weight_column] = Arc::new(Int64Array::new(weights, None));
                writer.write(&crate::batch(schema, columns, len)?)
            })?;
        }
        let mut new = writer.finish(&self.view.stamps(self.env, old)?)?;
        new.tally.touched = new.tally.touched.min(old.tally.touched);
        Ok(new)
    }

    /// What the erasure leaves of `batch`.
    fn remaining(&self, batch: ZBatch, left: &mut CopiesLeft) -> Result<ZBatch> {
        let batch = batch.filter(&arrow::compute::not(&self.erasure.covers(&batch)?)?)?;
        if left.is_empty() {
            return Ok(batch);
        }
        let layout = self.erasure.table.layout()?;
        let weight_left = |(entry, weight): (&[u8], i64)| match left.get_mut(entry).filter(|_| weight > 0) {
            Some(copies) => {
                let erased = weight.min(*copies);
                *copies -= erased;
                weight - erased
            }
            None => weight,
        };
        let weights = layout.encode(&batch.clone().conform(layout.schema())?)?.iter().map(weight_left).collect();
        Ok(ZBatch { weights, ..batch }.without_zeros()?)
    }

    /// Passes the columns of `schema` in `file` to `take`, in order.
    fn read(&self, file: &DataFile, schema: &SchemaRef, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let reader = self.view.reader(self.env, file);
        (0..reader.row_groups()).try_for_each(|group| reader.read(group, schema, &[])?.try_for_each(|rows| take(rows?)))
    }
}
