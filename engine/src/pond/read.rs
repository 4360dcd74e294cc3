//! Reading a table's rows, or its change, inside a run.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BooleanArray, Int64Array},
    datatypes::{DataType, Field, Schema, SchemaRef},
};
use chrono::{DateTime, Utc};
use ripple_planner::recipe::{Recipe, Root, TableRef, Terminal};
use ripple_storage::{Changes, Env, Part, ZBatch, index::ZSet, manifest::Position, names::WEIGHT_COLUMN, row::Layout};

use super::Pond;
use crate::{
    AsOf, Result, Rows,
    job::awaitable,
    rows::{BatchIter, expand},
    source::Source,
};

/// The prefix of the manifest keys that hold the positions of `read_delta` readers.
pub(crate) const DELTA_READER: &str = "delta:";

/// A read that starts when awaited, and gives the table's [`Rows`]. Made by [`Pond::read_table`].
#[derive(Debug)]
#[must_use = "a read does nothing until it is awaited"]
pub struct ReadTable {
    pond: Pond,
    reference: String,
    as_of: Option<AsOf>,
}

awaitable!(ReadTable => Rows);

/// A read that starts when awaited, and gives a [`Delta`]. Made by [`Pond::read_delta`].
#[derive(Debug)]
#[must_use = "a read does nothing until it is awaited"]
pub struct ReadDelta {
    pond: Pond,
    reference: String,
    reader: Option<String>,
}

awaitable!(ReadDelta => Delta);

impl Pond {
    /// Streams the current rows of a table or view, in no particular order.
    ///
    /// # Errors
    /// [`ErrorKind::Build`](crate::ErrorKind::Build) if there is no such table, or its Pond is not a declared Source.
    pub fn read_table(&self, reference: impl Into<String>) -> ReadTable {
        ReadTable { pond: self.clone(), reference: reference.into(), as_of: None }
    }

    /// The net change to a table since this Ripple last called this for it. The new position is saved by the run's commit.
    ///
    /// ```
    /// # use ripple_engine::{Catchment, Wait};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # async {
    /// # let catchment = Catchment::open(&folder).await?;
    /// for (stock, is_full) in [("FROM range(100)", true), ("FROM range(101)", false)] {
    ///     let shop = catchment.begin("shop").await?;
    ///     shop.merge_table("item", catchment.query(stock).await?).pk("range").await?;
    ///     shop.commit().await?;
    ///
    ///     let mirror = catchment.begin("mirror").await?;
    ///     let delta = mirror.read_delta("shop.item").await?;
    ///     assert_eq!(delta.is_full(), is_full);
    ///     let upserts: usize = delta.upserts().collect().await?.iter().map(|batch| batch.num_rows()).sum();
    ///     assert_eq!(upserts, if is_full { 100 } else { 1 });
    ///     mirror.commit().await?;
    /// }
    /// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
    /// ```
    ///
    /// # Errors
    /// As [`read_table`](Self::read_table).
    pub fn read_delta(&self, reference: impl Into<String>) -> ReadDelta {
        ReadDelta { pond: self.clone(), reference: reference.into(), reader: None }
    }
}

impl ReadTable {
    /// Reads the table as it was after the last run that began at or before `time`. The table must still have that
    /// history.
    pub fn as_of(self, time: DateTime<Utc>) -> Self {
        Self { as_of: Some(time.into()), ..self }
    }

    /// Reads the table as it was at this `version` of its Pond. The table must still have that history.
    pub fn as_of_version(self, version: u64) -> Self {
        Self { as_of: Some(version.into()), ..self }
    }

    async fn run(self) -> Result<Rows> {
        let Self { pond, reference, as_of } = self;
        pond.spawn_with_run(move |run, ripple| {
            let env = run.shared.env.metered();
            let pond = run.snapshot_of(TableRef::parse(&reference))?;
            let time = as_of.map(|as_of| as_of.stamp(&pond)).transpose()?;
            if run.view(TableRef::parse(&reference))?.is_some() {
                let recipe = Recipe { root: Root::Trickle { reference, p: None }, steps: Vec::new() };
                let mut bound = run.bind(ripple, &recipe, &Terminal::Read)?;
                for source in bound.sources.values_mut() {
                    *source = run.source_at(source, time)?;
                }
                return run.shared.full.rows(&env, &bound);
            }
            let source = run.source(TableRef::parse(&reference))?;
            run.note_read(ripple, &source);
            let source = run.source_at(&source, time)?;
            Ok(Rows::from_parts(source.schema(), source.parts(&env, &source.all_columns(), None)?).metered_by(env))
        })
        .await
    }
}

impl ReadDelta {
    /// Saves the position under `name` instead of the Ripple's name.
    pub fn reader(self, name: impl Into<String>) -> Self {
        Self { reader: Some(name.into()), ..self }
    }

    async fn run(self) -> Result<Delta> {
        let Self { pond, reference, reader } = self;
        pond.spawn_with_run(move |run, ripple| {
            let source = run.consume(TableRef::parse(&reference))?;
            let env = run.shared.env.metered();
            let reader = format!("{DELTA_READER}{}", reader.as_deref().unwrap_or(ripple));
            let delta = Delta::since(env, source.clone(), run.position(&reader, &source))?;
            run.set_position(&reader, source.name(), source.position());
            run.note_read(ripple, &source);
            Ok(delta)
        })
        .await
    }
}

/// The net change to a table since a reader last read it. Each method returns a new stream.
#[derive(Debug, Clone)]
pub struct Delta {
    env: Env,
    source: Source,
    change: Change,
}

/// How a table changed: not at all, as its log says, or in a way that requires reading all of it.
#[derive(Debug, Clone)]
enum Change {
    Nothing,
    Logged(Changes),
    Everything,
}

impl Delta {
    /// The change to `source` since a reader was at the position `last`.
    pub(crate) fn since(env: Env, source: Source, last: Option<Position>) -> Result<Self> {
        let change = match last {
            Some(last) if last == source.position() => Change::Nothing,
            Some(last) if source.is_rows() && source.has_log_since(&env, last)? => {
                Change::Logged(source.view.changes(&env, last.stamp)?)
            }
            _ => Change::Everything,
        };
        Ok(Self { env, source, change })
    }

    /// Whether this holds all of the table's rows instead of a change. That happens on a first read, after a plain
    /// table was replaced or the columns changed, when rows were erased, or when the reader has fallen behind the
    /// retained history. The reader should then discard what it had.
    pub fn is_full(&self) -> bool {
        matches!(self.change, Change::Everything)
    }

    /// Whether there is nothing for the reader to do.
    pub fn is_empty(&self) -> bool {
        match &self.change {
            Change::Nothing => true,
            Change::Logged(changes) => changes.tally().touched == 0,
            Change::Everything => false,
        }
    }

    /// The table's columns and `_duckstring_d`: positive for rows added, negative for rows removed.
    pub fn zset(&self) -> Rows {
        let columns = self.source.schema();
        let fields =
            columns.fields().iter().cloned().chain([Arc::new(Field::new(WEIGHT_COLUMN, DataType::Int64, true))]);
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let weighted = schema.clone();
        self.rows(schema, Self::parts, move |batch| {
            let len = batch.len();
            let weights = Arc::new(Int64Array::new(batch.weights, None)) as ArrayRef;
            Ok(ZBatch::uniform(
                ripple_storage::batch(weighted.clone(), [batch.rows.columns(), &[weights]].concat(), len)?,
                1,
            ))
        })
    }

    /// The rows that are new, or are the new version of their pk.
    pub fn upserts(&self) -> Rows {
        self.rows(self.source.schema(), Self::parts, Ok)
    }

    /// The last version of each row whose pk is gone. Without a pk, every removed row.
    pub fn deletes(&self) -> Rows {
        self.rows(self.source.schema(), Self::deleted, Ok)
    }

    /// The weighted rows of the change.
    fn parts(&self) -> Result<Vec<Part>> {
        let columns = self.source.all_columns();
        match &self.change {
            Change::Nothing => Ok(Vec::new()),
            Change::Logged(changes) => Ok(changes.parts(&self.env, &columns)?),
            Change::Everything => self.source.parts(&self.env, &columns, None),
        }
    }

    /// The removed rows that no new row replaces, with positive weights.
    fn deleted(&self) -> Result<Vec<Part>> {
        let Change::Logged(changes) = &self.change else { return Ok(Vec::new()) };
        let change = changes.sorted(&self.env)?;
        let layout = self.source.view.layout()?;
        Ok(vec![Part::new(move || {
            let batches = change.batches(&layout, Default::default());
            let change = change.clone();
            let layout = layout.clone();
            Ok(Box::new(batches.map(move |batch| removals_not_replaced(batch?, &change, &layout))))
        })])
    }

    /// Streams `parts`, applying `shape` to each batch and keeping the rows of positive weight. Nothing is opened until
    /// the stream is polled.
    fn rows(
        &self,
        schema: SchemaRef,
        parts: fn(&Self) -> Result<Vec<Part>>,
        shape: impl Fn(ZBatch) -> ripple_storage::Result<ZBatch> + Clone + Send + Sync + 'static,
    ) -> Rows {
        let delta = self.clone();
        let shaped = move |part: Part| part.map(shape.clone());
        let batches = std::iter::once_with(move || parts(&delta)).flat_map(move |parts| -> BatchIter {
            match parts {
                Ok(parts) => Box::new(expand(parts.into_iter().map(&shaped).collect())),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        });
        Rows::from_iter(schema, batches).metered_by(self.env.clone())
    }
}

/// The removals in `batch` whose key gains no row in `change`, with their weights made positive.
fn removals_not_replaced(batch: ZBatch, change: &ZSet, layout: &Layout) -> ripple_storage::Result<ZBatch> {
    let mut cursor = change.cursor();
    let mut is_gone = |(key, weight): (&[u8], i64)| -> ripple_storage::Result<bool> {
        cursor.seek(key)?;
        let mut gone = weight < 0;
        while gone && cursor.advance()? {
            gone = cursor.change() < 0;
        }
        Ok(gone)
    };
    let gone: Vec<bool> = layout.encode_keys(&batch)?.iter().map(&mut is_gone).collect::<Result<_, _>>()?;
    Ok(batch.filter(&BooleanArray::from(gone))?.negate())
}
