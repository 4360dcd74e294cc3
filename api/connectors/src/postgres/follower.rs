//! One table in one run. It takes the stream's changes, or else is copied.

use std::sync::{Arc, Mutex};

use ripple_engine::{Error, ErrorKind, Mode, Pond, Result, Rows, TableInfo, Wait, internal::follow};

use super::{
    PostgresTable,
    rows::{Columns, Route, TableEdits, TextRows},
    server::{Described, Relation, Snapshot, Value},
    session::lock,
    state::TableState,
};

/// How a table is brought up to date.
enum Method {
    Edits(Box<TableEdits>),
    /// With the reason, unless it is the first copy or the whole Pond's.
    Copy(Option<&'static str>),
}

pub struct Follower<'a> {
    /// The run, as the table's Ripple.
    pond: Pond,
    table: &'a PostgresTable,
    pub source: &'a Described,
    stored: Option<TableInfo>,
    method: Method,
    /// How many columns the table had at the last run.
    known_columns: usize,
    /// The partitions that are new. They may have come with rows, which are not in the stream.
    new_partitions: Vec<u32>,
    /// The route for the last row, with the number of that row's description.
    route: Option<(u64, Route)>,
}

impl<'a> Follower<'a> {
    /// `state` is what the last run left, if the stream goes on from there.
    pub fn new(
        pond: &Pond,
        table: &'a PostgresTable,
        source: &'a Described,
        state: Option<&TableState>,
        membership: Option<u32>,
    ) -> Result<Self> {
        let pond = table.writer(pond);
        let stored = pond.table_info(&table.name).wait()?;
        // No copy has measured the decimal places yet, so they are those of the stored table.
        let columns = Columns::new(source, &table.types, stored.as_ref().map(|stored| &*stored.schema), |_| Ok(0))?;
        let method = match (state, &stored) {
            (Some(state), Some(stored)) => {
                let reason = (state.shape.break_before(source))
                    .or((!state.describes(stored)).then_some("its rows were restored or written in another way"))
                    .or((!columns.extend(&stored.schema)).then_some("it is stored with other columns or types"))
                    .or((state.membership != membership).then_some("it was out of the publication for a while"));
                match reason {
                    Some(_) => Method::Copy(reason),
                    None => {
                        let log = follow::edit_log(&pond, columns.schema.clone(), &stored.pk)?;
                        Method::Edits(TableEdits::new(columns, log).into())
                    }
                }
            }
            _ => Method::Copy(None),
        };
        let is_new = |oid: &u32| state.is_some_and(|state| !state.shape.partitions.contains_key(oid));
        let new_partitions = source.shape.partitions.keys().copied().filter(is_new).collect();
        let known_columns = state.map_or(0, |state| state.shape.columns.len());
        Ok(Self { pond, table, source, stored, method, known_columns, new_partitions, route: None })
    }

    /// Whether it needs rows that only a snapshot has.
    pub fn needs_snapshot(&self) -> bool {
        matches!(self.method, Method::Copy(_)) || !self.new_partitions.is_empty()
    }

    /// Gives up on the stream's changes, because of `reason`.
    pub fn copy_instead(&mut self, reason: &'static str) {
        if matches!(self.method, Method::Edits(_)) {
            self.method = Method::Copy(Some(reason));
        }
    }

    /// Takes a change to a row of `relation`.
    pub fn change(
        &mut self,
        relation: &(u64, Relation),
        old: Option<&[Value<'_>]>,
        new: Option<&[Value<'_>]>,
    ) -> Result<()> {
        let Method::Edits(edits) = &mut self.method else { return Ok(()) };
        let (number, columns) = relation;
        if self.route.as_ref().is_none_or(|(last, _)| last != number) {
            self.route = Route::new(columns, &self.source.shape, self.known_columns).map(|route| (*number, route));
        }
        let Some((_, route)) = &self.route else {
            self.copy_instead("its columns or its key were different for a while");
            return Ok(());
        };
        let pushed = edits.push(route, old, new);
        self.copy_after_misfit(pushed)
    }

    pub fn truncate(&mut self) {
        match &mut self.method {
            Method::Edits(edits) if !self.source.is_partitioned() => edits.truncate(),
            _ => self.copy_instead("a partition was truncated"),
        }
    }

    /// Converts the changes that are still text.
    pub fn flush(&mut self) -> Result<()> {
        let Method::Edits(edits) = &mut self.method else { return Ok(()) };
        let flushed = edits.flush();
        self.copy_after_misfit(flushed)
    }

    /// A value that does not fit stays in the log even after its row is corrected, so only a copy can get past it. A
    /// copy also widens a DECIMAL.
    fn copy_after_misfit(&mut self, converted: Result<()>) -> Result<()> {
        match converted {
            Err(error) if error.kind() == ErrorKind::Delta => self.copy_instead("a value did not fit its column"),
            other => other?,
        }
        Ok(())
    }

    /// Adds the rows of the new partitions to the edits.
    pub fn add_partitions(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        for partition in std::mem::take(&mut self.new_partitions) {
            snapshot.start_copy(self.source, Some(partition))?;
            loop {
                let mut edits = match &mut self.method {
                    Method::Edits(edits) => Some(edits),
                    Method::Copy(_) => None,
                };
                if !snapshot
                    .next_row(|column, text| edits.iter_mut().for_each(|edits| edits.rows.push(column, text)))?
                {
                    break;
                }
                let added = edits.map_or(Ok(()), |edits| edits.put());
                self.copy_after_misfit(added)?;
            }
        }
        self.flush()
    }

    /// Writes the table, and returns it as it is then. There is a `snapshot` if it [needs one](Self::needs_snapshot).
    pub fn write(mut self, snapshot: Option<&Arc<Mutex<Snapshot>>>) -> Result<TableInfo> {
        let name = &self.table.name;
        match (std::mem::replace(&mut self.method, Method::Copy(None)), snapshot) {
            (Method::Edits(edits), _) => {
                let write = follow::write_edits(&self.pond, name, &edits.rows.columns.schema, edits.log)?;
                self.table.with_options(write).replace_schema(false).wait()?;
            }
            (Method::Copy(reason), Some(snapshot)) => self.copy(reason, snapshot)?,
            (Method::Copy(_), None) => unreachable!("a table that is copied asks for a snapshot"),
        }
        let written = self.pond.table_info(name).wait()?;
        written.ok_or_else(|| Error::new(ErrorKind::Build, format!("`{name}` was dropped while it was being written")))
    }

    fn copy(&self, reason: Option<&str>, snapshot: &Arc<Mutex<Snapshot>>) -> Result<()> {
        let Self { pond, table, source, .. } = self;
        let name = &table.name;
        let stored = self.stored.as_ref().filter(|stored| stored.view.is_none());
        let places = |column: &_| lock(snapshot).decimal_places(source, column);
        let columns = Columns::new(source, &table.types, stored.map(|stored| &*stored.schema), places)?;
        let keeps_history = stored.is_none_or(|stored| stored.mode == Mode::Merge && columns.grow_from(&stored.schema));
        let has_same_key = stored.is_none_or(|stored| stored.pk == source.shape.key);
        if let Some(reason) = reason.or((!keeps_history).then_some("its columns have changed")) {
            let outcome = if keeps_history { "only the difference is logged" } else { "its history starts again" };
            follow::warn(pond, &format!("`{name}` is copied from {} again, because {reason}; {outcome}", source.name));
        }
        if !source.generated.is_empty() {
            let generated = source.generated.join("`, `");
            follow::warn(
                pond,
                &format!("`{name}` lacks `{generated}`, because this server does not log such generated columns"),
            );
        }
        if stored.is_none() && self.stored.is_some() {
            pond.drop_table(name).wait()?;
        }

        lock(snapshot).start_copy(source, None)?;
        let rows = Rows::from_iter(columns.schema.clone(), batches(snapshot.clone(), TextRows::new(columns)));
        let write = table.with_options(pond.merge_table(name, rows));
        write.pk(&source.shape.key).replace_schema(!(keeps_history && has_same_key)).wait().map(drop)
    }
}

/// The rows of the copy that `snapshot` has started.
fn batches(
    snapshot: Arc<Mutex<Snapshot>>,
    mut rows: TextRows,
) -> impl Iterator<Item = Result<arrow::array::RecordBatch>> + Send {
    let mut has_more = true;
    let mut next = move || {
        if !has_more {
            return Ok(None);
        }
        let mut snapshot = lock(&snapshot);
        while has_more && !rows.is_full() {
            has_more = snapshot.next_row(|column, text| rows.push(column, text))?;
        }
        rows.finish().map(Some)
    };
    std::iter::from_fn(move || next().transpose())
}
