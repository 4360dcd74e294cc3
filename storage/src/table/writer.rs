//! Takes the rows of one write, in batches.

use std::sync::Arc;

use arrow::{
    compute::{cast, is_not_null, is_null, or},
    datatypes::Schema,
};
use serde::{Deserialize, Serialize};

use super::{
    Draft, Part, TableView, Target, Written, ascending::AscendingKeys, direct::DirectFiles, files::TallyBuilder,
    unsorted,
};
use crate::{
    Env, Error, Result, Staging, ZBatch,
    index::{Gathered, Holder, Sorter, ZSet},
    manifest::{DataFile, Mode, Segment, Table, Tally},
    row::Layout,
    schema::{ColumnType, Conform, REPLACE_ADVICE, common_type, position},
};

/// The kinds of write. Each says what the rows that are given to a [`TableWriter`] mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write {
    /// They replace a plain table.
    Overwrite,
    /// They are the whole new state of a merge table.
    Replace,
    /// They are a change to a merge table.
    Change,
    /// Each replaces any row of its pk.
    Upsert,
    /// Each holds the pk of a row to remove.
    Delete,
    /// They are added to an append table.
    Append,
}

impl Write {
    /// The mode that a table must have for this kind of write.
    pub fn mode(self) -> Mode {
        match self {
            Self::Overwrite => Mode::Plain,
            Self::Append => Mode::Append,
            Self::Replace | Self::Change | Self::Upsert | Self::Delete => Mode::Merge,
        }
    }
}

/// How a write's rows are checked against the stored rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    /// They are not checked. The planner has proved their pk unique, and a circuit removes only rows that it added.
    None,
    /// They are checked by reading the whole table, which then has no key index.
    Scan,
    /// They are checked through the table's key index, which is kept for the next write.
    Indexed,
}

/// The rows of a write, as other processes have prepared them. [`Needs`] says which forms are filled in.
#[derive(Debug, Default)]
pub struct Prepared {
    /// The rows as base files.
    pub files: Vec<DataFile>,
    /// The rows as sorted entries, in the table's layout.
    pub rows: ZSet,
}

/// Which forms of [`Prepared`] rows a write needs.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Needs {
    /// Whether it needs them as files, because they become a new base.
    pub files: bool,
    /// Whether it needs them sorted, because they have to be compared with other rows.
    pub sorted: bool,
}

/// One write to one table. It takes batches from any number of threads.
pub struct TableWriter<'a> {
    draft: Draft<'a>,
    write: Write,
    checks: Checks,
    /// The layout of the pushed rows. For a delete, it has only the pk's columns.
    layout: Layout,
    /// Takes the rows if they have to be compared with other rows.
    sorter: Option<Sorter>,
    /// Takes the rows in place of `sorter`, if all that can happen to them is that they cancel each other.
    holder: Option<Holder>,
    /// Takes the rows if they can go to Parquet as they come.
    files: Option<DirectFiles<'a>>,
    keys: AscendingKeys,
    prepared: Prepared,
}

impl<'a> TableWriter<'a> {
    /// Starts a write to the table that `target` describes. `stored` is its current version, if it exists.
    pub fn open(
        env: &'a Env,
        staging: &'a Staging,
        stored: Option<&TableView>,
        target: &Target,
        write: Write,
        checks: Checks,
    ) -> Result<Self> {
        let given = target.schema.clone();
        let mut target = target.clone();
        if write == Write::Delete {
            let missing =
                || Error::Invalid(format!("there is no table `{}` to delete from; load it first", target.name));
            target.schema = stored.ok_or_else(missing)?.schema().clone();
        }
        let draft = Draft::open(env, staging, stored, &target, !matches!(write, Write::Overwrite | Write::Replace))?;
        let view = draft.view();
        if matches!(write, Write::Upsert | Write::Delete) && view.pk().is_empty() {
            return Err(Error::Invalid(format!(
                "`{}` has no pk, and this write finds rows by theirs; give it one",
                view.name()
            )));
        }
        let layout = if write == Write::Delete { key_layout(view, &given)? } else { draft.layout().clone() };
        // The second write of a run has to be added to the first.
        let written_in_run = view.table().pending().last().is_some_and(|segment| segment.last == staging.stamp());
        let is_direct = match write {
            Write::Overwrite => true,
            Write::Append => view.pk().is_empty() && !written_in_run,
            Write::Replace => checks == Checks::None && draft.is_new,
            Write::Change | Write::Upsert | Write::Delete => false,
        };
        // The sorted rows of a first write become its key index. Its base need not wait for them.
        let may_become_base = draft.is_new && matches!(write, Write::Replace | Write::Upsert | Write::Append);
        let stamp = (write == Write::Append && !draft.is_new).then_some(staging.stamp());
        let files = DirectFiles::new(env, staging, view, stamp);
        let files = if is_direct { Some(files) } else { may_become_base.then(|| files.only_if_large()) };
        let is_own_segment = write == Write::Change && !draft.is_new && !written_in_run;
        let holder =
            (is_own_segment && checks == Checks::None && !view.pk().is_empty()).then(|| Holder::new(env, &layout));
        let sorter = (!is_direct && holder.is_none()).then(|| Sorter::new(env));
        let keys = AscendingKeys::new(may_become_base && !view.pk().is_empty());
        Ok(Self { draft, write, checks, layout, sorter, holder, files, keys, prepared: Prepared::default() })
    }

    /// The table before the write.
    pub fn view(&self) -> &TableView {
        self.draft.view()
    }

    /// Makes a [`Write::Replace`] write a new base if the pending log has removals. Readers apply those by key, which
    /// is right only if each one matched its row, and a repair cannot assume that.
    pub fn distrust_log(&mut self) {
        let has_removals = self.view().table().pending().iter().any(|segment| segment.tally.removed > 0);
        self.draft.needs_new_base |= has_removals && self.write == Write::Replace;
    }

    /// The forms in which another process must prepare the rows.
    pub fn needs(&self) -> Needs {
        if self.sorter.is_some() { self.draft.needs() } else { Needs { files: true, sorted: false } }
    }

    /// Takes all rows of an overwrite or a replacement at once, in place of any [`push`](Self::push).
    pub fn take(&mut self, prepared: Prepared) {
        debug_assert!(matches!(self.write, Write::Overwrite | Write::Replace));
        self.prepared = prepared;
        self.keys = AscendingKeys::new(false);
    }

    /// Adds rows.
    pub fn push(&self, batch: ZBatch) -> Result<()> {
        let batch = if self.write == Write::Delete { possible_keys(batch, self.layout.schema())? } else { batch };
        let batch = batch.conform(self.layout.schema()).map_err(|error| match error {
            Error::Schema(why) if self.write == Write::Delete => {
                Error::Schema(format!("the rows to delete do not fit the pk ({why}); cast them"))
            }
            Error::Schema(why) => Error::Schema(format!("`{}` {why}; {REPLACE_ADVICE}", self.view().name())),
            other => other,
        })?;
        if let Some(holder) = &self.holder {
            return holder.push(batch);
        } else if let Some(sorter) = &self.sorter {
            self.keys.push(&self.layout, &batch)?;
            sorter.push_rows(&self.layout, &batch)?;
        }
        self.files.as_ref().map_or(Ok(()), |files| files.push(batch))
    }

    /// Completes the write.
    pub fn finish(self) -> Result<Written> {
        let Self { mut draft, write, checks, sorter, holder, files, keys, mut prepared, .. } = self;
        match holder.map(Holder::finish).transpose()? {
            Some(Gathered::Held(change)) => return unsorted::log(&draft, change),
            Some(Gathered::Sorted(change)) => return draft.log(&change, false),
            None => {}
        }
        prepared.files.extend(files.map_or(Ok(Vec::new()), DirectFiles::finish)?);
        let Some(sorter) = sorter else {
            return finish_direct(&draft, prepared.files, write == Write::Append && !draft.is_new);
        };
        let given = sorter.finish()?.plus(&draft.take(prepared));
        match write {
            Write::Change if checks == Checks::None => draft.log(&given, false),
            Write::Append if draft.view().pk().is_empty() => draft.log(&given, false),
            _ if keys.are_unique() => draft.log(&given, checks == Checks::Indexed),
            _ => draft.apply(write, &given, checks == Checks::Indexed),
        }
    }
}

/// The layout of a delete's rows, whose keys are those of the table's own.
fn key_layout(view: &TableView, given: &Schema) -> Result<Layout> {
    let schema = Arc::new(view.schema().project(view.pk())?);
    for column in view.pk().iter().map(|column| &view.table().columns[*column]) {
        let name = &column.name;
        let table = view.name();
        let stored = &column.column_type;
        let lacking =
            || Error::Schema(format!("the rows to delete lack `{name}`, which is in the pk of `{table}`; add it"));
        let offered = given.field(position(given, name).ok_or_else(lacking)?).data_type();
        // A key that the pk's type cannot hold exactly is refused later, so that it is not rounded into another row's.
        let is_comparable = common_type(offered, &stored.data_type()).is_some();
        let is_bytes = *stored == ColumnType::Blob && ColumnType::of(offered) == Ok(ColumnType::Uuid);
        if !(is_comparable || is_bytes) {
            return Err(Error::Schema(format!(
                "`{name}` is {stored} in `{table}`, but {offered} in the rows to delete; cast it"
            )));
        }
    }
    Layout::keyed(schema, &Vec::from_iter(0..view.pk().len()))
}

/// `keys` without those that are out of range for the integer columns of `pk`. No stored row can have such a key.
fn possible_keys(mut keys: ZBatch, pk: &Schema) -> Result<ZBatch> {
    for field in pk.fields().iter().filter(|field| field.data_type().is_integer()) {
        let given = position(keys.rows.schema_ref(), field.name()).map(|at| keys.rows.column(at));
        if let Some(given) = given.filter(|given| given.data_type() != field.data_type()) {
            keys = keys.filter(&or(&is_null(given)?, &is_not_null(&cast(given, field.data_type())?)?)?)?;
        }
    }
    Ok(keys)
}

/// Completes a write whose rows went directly to `files`.
fn finish_direct(draft: &Draft, files: Vec<DataFile>, in_log: bool) -> Result<Written> {
    let env = draft.env;
    let old = draft.view();
    let rows = files.iter().map(|file| file.rows).sum();
    let all_new = Tally { added: rows, removed: 0, touched: rows };
    let mut table = Table { key_index: None, ..Table::clone(old.table()) };
    if in_log {
        table.log.extend(Segment::of_run(draft.staging.stamp(), files, all_new));
        return draft.finish(table, all_new);
    }
    let new = Table { base: files, base_order: None, horizon: draft.staging.stamp(), ..table.clone() };
    if draft.is_new {
        return draft.finish(new, all_new);
    }
    // A plain table that is given the same rows again is not republished.
    let gone = Part::sort(env, old.scan(env, &old.all_columns()).current(), draft.layout(), -1)?;
    let tally = TallyBuilder::of(&old.with(new.clone()).sorted_rows(env)?.plus(&gone), draft.layout())?;
    draft.finish(if tally == Tally::default() { table } else { new }, tally)
}
