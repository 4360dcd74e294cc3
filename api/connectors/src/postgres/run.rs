//! One run: it brings all followed tables to one position of the log, and moves the slot there after the commit.
//!
//! | A kill | Leaves |
//! |---|---|
//! | Before the commit | The old rows, and the slot at their position. |
//! | After it | The new rows, and a slot that is behind them. The next stream starts at the stored position. |
//! | After the commit of a first copy | The rows, and perhaps no slot. The next run copies again, and logs the difference. |

use std::sync::{Arc, Mutex};

use ripple_engine::{
    Error, ErrorKind, Pond, Result,
    internal::{PondExt, follow},
};

use super::{
    PostgresTable,
    follower::Follower,
    prepare::{Prepared, describe_sources, prepare},
    server::{Change, Lsn, Relations, Snapshot, Stream},
    session::{Handover, Session, Sessions, lock},
    state::{State, TableState, location_of},
    wire::{Connection, Keywords, Settings, Use, malformed},
};

/// The slot can only move after a commit. With no change to the tables, less WAL than this is not worth one.
const WORTH_A_COMMIT: u64 = 8 << 10;

/// Brings `tables` up to date in the run `pond`. It blocks.
pub fn run(pond: &Pond, tables: &[PostgresTable], keywords: &Keywords, sessions: Option<Sessions>) -> Result<()> {
    let location = location_of(pond)?;
    let stored = State::load(pond)?;
    let kept = sessions.as_ref().and_then(|sessions| sessions.take(&location, stored.as_ref()));
    let mut handover = Handover::new(sessions, location.clone());
    let settings = Settings::new(keywords)?;
    let (mut control, mut stream) = match kept {
        Some(Session { control, stream, .. }) => (control, stream),
        None => (Connection::open(&settings, Use::Sql)?, None),
    };
    for table in tables {
        let is_followed = stored.as_ref().is_some_and(|state| state.tables.contains_key(&table.name.to_lowercase()));
        if !is_followed {
            pond.check_replaceable(&table.name)?;
        }
    }
    let prepared = prepare(pond, &location, stored.as_ref(), tables, &mut control, &mut stream)?;
    let resumed = stored.as_ref().filter(|_| prepared.status.is_some());
    let stream = match (resumed, stream) {
        (Some(state), None) => Some(Stream::start(&settings, &prepared.slot, state.position)?),
        (_, stream) => stream,
    };

    let mut reading = Reading::new(pond, tables, &prepared, resumed, stream)?;
    let (position, snapshot) = reading.read(&settings, &mut control)?;
    let Reading { followers, stream, .. } = reading;
    let mut state = State {
        slot: prepared.slot.0.clone(),
        location,
        place: settings.place(),
        system: prepared.server.system.clone(),
        timeline: prepared.server.timeline.clone(),
        publication: prepared.publication.version.clone(),
        position,
        tables: Default::default(),
    };
    for (follower, table) in followers.into_iter().zip(tables) {
        let source = follower.source;
        let changed_at = follower.write(snapshot.as_ref())?.changed_at;
        let membership = prepared.publication.membership(source);
        let written = TableState { source: source.name.clone(), membership, shape: source.shape.clone(), changed_at };
        state.tables.insert(table.name.to_lowercase(), written);
    }
    snapshot.iter().try_for_each(|snapshot| lock(snapshot).end())?;
    let holds_little =
        snapshot.is_none() && prepared.status.as_ref().is_some_and(|status| status.held_bytes < WORTH_A_COMMIT);
    if let Some(stored) = resumed.filter(|stored| holds_little && stored.tables == state.tables) {
        state.position = stored.position;
    }
    state.save(pond)?;

    handover.session = Some(Session { stream, control, state });
    follow::after_commit(pond, move || {
        let moved = move_slot(&mut handover, snapshot.as_deref(), &settings);
        if moved.is_ok() {
            handover.commit();
        }
        moved.map_err(|error| error.context("its slot was not moved, which the next run will mend"))
    });
    Ok(())
}

/// Moves the slot to the position that has been committed, or makes it from `snapshot`.
fn move_slot(handover: &mut Handover, snapshot: Option<&Mutex<Snapshot>>, settings: &Settings) -> Result<()> {
    let keeps_session = handover.keeps_session();
    let Some(Session { stream, control, state }) = &mut handover.session else { return Ok(()) };
    let slot = state.slot();
    match (&mut *stream, snapshot) {
        (Some(stream), None) if keeps_session => return stream.confirm(state.position),
        (Some(stream), _) => {
            stream.confirm(state.position)?;
            // Closing a connection that has unread data can discard what was last sent on it.
            slot.wait_until(control, |status| status.confirmed >= Some(state.position))?;
        }
        (None, snapshot) => snapshot.into_iter().try_for_each(|snapshot| lock(snapshot).keep_as(&slot))?,
    }
    // After a copy the stream starts again. Some releases of the server let an open one miss a newly published table.
    *stream = None;
    if keeps_session {
        slot.wait_until(control, |status| status.reader.is_none())?;
        *stream = Some(Stream::start(settings, &slot, state.position)?);
    }
    Ok(())
}

/// The tables of a run, while they take the stream's changes.
struct Reading<'a> {
    pond: &'a Pond,
    tables: &'a [PostgresTable],
    followers: Vec<Follower<'a>>,
    /// The state that the stream goes on from. Neither is there if all tables are copied for a new slot.
    resumed: Option<&'a State>,
    stream: Option<Stream>,
}

impl<'a> Reading<'a> {
    fn new(
        pond: &'a Pond,
        tables: &'a [PostgresTable],
        prepared: &'a Prepared,
        resumed: Option<&'a State>,
        stream: Option<Stream>,
    ) -> Result<Self> {
        let follower = |(table, source): (&'a PostgresTable, _)| {
            let state = resumed.and_then(|state| state.tables.get(&table.name.to_lowercase()));
            Follower::new(pond, table, source, state, prepared.publication.membership(source))
        };
        let followers = tables.iter().zip(&prepared.tables).map(follower).collect::<Result<_>>()?;
        Ok(Self { pond, tables, followers, resumed, stream })
    }

    /// Reads the stream up to now. If any table needs a snapshot, it reads on to exactly that snapshot's position.
    fn read(&mut self, settings: &Settings, control: &mut Connection) -> Result<(Lsn, Option<Arc<Mutex<Snapshot>>>)> {
        if !self.followers.iter().any(Follower::needs_snapshot) {
            let now = Lsn::now(control)?;
            self.read_until(now)?;
            if !self.followers.iter().any(Follower::needs_snapshot) {
                return Ok((now, None));
            }
        }
        let obstacles = Snapshot::obstacles(control)?.join(", ");
        if !obstacles.is_empty() {
            follow::warn(
                self.pond,
                &format!(
                    "a copy from PostgreSQL waits for the open transactions of these server processes: {obstacles}"
                ),
            );
        }
        let mut snapshot = Snapshot::take(settings)?;
        self.read_until(snapshot.position)?;
        self.lock_sources(&mut snapshot, control)?;
        self.followers.iter_mut().try_for_each(|follower| follower.add_partitions(&mut snapshot))?;
        Ok((snapshot.position, Some(Arc::new(Mutex::new(snapshot)))))
    }

    /// Locks the tables that `snapshot` will read, and makes sure that they are still as they were described.
    fn lock_sources(&self, snapshot: &mut Snapshot, control: &mut Connection) -> Result<()> {
        let mut read = self.followers.iter().filter(|follower| follower.needs_snapshot());
        read.try_for_each(|follower| snapshot.lock(follower.source))?;
        let mut pairs = self.followers.iter().zip(describe_sources(control, self.tables)?);
        match pairs.find(|(follower, now)| follower.needs_snapshot() && follower.source.shape != now.shape) {
            Some((_, now)) => {
                Err(Error::new(ErrorKind::Conflict, format!("{} was altered during the run; run it again", now.name)))
            }
            None => Ok(()),
        }
    }

    fn read_until(&mut self, end: Lsn) -> Result<()> {
        let (Some(stream), Some(resumed)) = (&mut self.stream, self.resumed) else { return Ok(()) };
        stream.read_until(end, |relations, change| deliver(&mut self.followers, resumed, relations, change))?;
        self.followers.iter_mut().try_for_each(Follower::flush)
    }
}

/// Gives `change` to each table that it belongs to.
fn deliver(followers: &mut [Follower<'_>], resumed: &State, relations: &Relations, change: Change<'_>) -> Result<()> {
    match change {
        Change::Row { relation, old, new } => {
            let columns = relations.get(&relation).ok_or_else(malformed)?;
            with_followers(followers, resumed, relation, |follower| {
                follower.change(columns, old.as_deref(), new.as_deref())
            })
        }
        Change::Truncate(truncated) => truncated.into_iter().try_for_each(|relation| {
            with_followers(followers, resumed, relation, |follower| {
                follower.truncate();
                Ok(())
            })
        }),
    }
}

/// Calls `work` with each table whose rows the stream names by `relation`.
fn with_followers(
    followers: &mut [Follower<'_>],
    resumed: &State,
    relation: u32,
    work: impl FnMut(&mut Follower<'_>) -> Result<()>,
) -> Result<()> {
    let has_relation = |follower: &Follower<'_>| follower.source.shape.has_relation(relation);
    if !followers.iter().any(has_relation) && !resumed.tables.values().any(|table| table.shape.has_relation(relation)) {
        // It is a partition that the catalog did not show, and the stream does not say whose.
        let partitioned = followers.iter_mut().filter(|follower| follower.source.is_partitioned());
        partitioned.for_each(|follower| follower.copy_instead("a partition came and went"));
    }
    followers.iter_mut().filter(|follower| has_relation(follower)).try_for_each(work)
}
