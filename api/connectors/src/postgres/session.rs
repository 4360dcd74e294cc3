//! A Pond's connections to the server, and what happens to them between runs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use ripple_engine::Result;

use super::{
    server::{NamedSlot, Shape, Stream, describe},
    state::State,
    wire::Connection,
};

/// How often an open session looks for what the stream does not show.
const CATALOG_INTERVAL: Duration = Duration::from_secs(1);
/// With no change to its tables, a watched Pond runs this often if its slot holds back [`IDLE_BYTES`].
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
const IDLE_BYTES: u64 = 1 << 20;
/// The least time before a run that failed with no stream is worth another try.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The connections of a run that has read its changes.
pub struct Session {
    /// It comes first, so that the slot is free by the time that the lock is.
    pub stream: Option<Stream>,
    /// The connection for SQL, which holds the slot's lock during a run.
    pub control: Connection,
    /// What the run stores.
    pub state: State,
}

/// A session between two runs.
struct OpenSession {
    session: Session,
    /// Whether the stream is still where the stored state is.
    is_in_step: bool,
    /// Whether a run has been asked for.
    is_due: bool,
    /// The tables' shapes at the last look.
    shapes: Vec<Shape>,
    looked_at: Instant,
    ran_at: Instant,
}

enum Waiting {
    Open(Box<OpenSession>),
    /// There is no connection, and a run is due at this time.
    Until(Instant),
}

/// The sessions that are kept between runs, by the Ponds' locations. A new stream decodes the log again from the
/// oldest open transaction, so only a kept one is sure to be quick.
#[derive(Clone, Default)]
pub struct Sessions(Arc<Mutex<HashMap<String, Waiting>>>);

impl Sessions {
    /// Removes the session of a Pond, and returns it if a run from `state` can go on with it.
    pub fn take(&self, location: &str, state: Option<&State>) -> Option<Session> {
        let Waiting::Open(open) = lock(&self.0).remove(location)? else { return None };
        let mut session = Some(open.session).filter(|session| open.is_in_step && Some(&session.state) == state)?;
        let is_alive = session.stream.as_mut()?.look(false).is_ok() && session.control.query("").is_ok();
        is_alive.then_some(session)
    }

    /// Whether any of the Ponds should run.
    pub fn has_changes(&self) -> bool {
        let mut is_due = false;
        for waiting in lock(&self.0).values_mut() {
            let now = Instant::now();
            match waiting {
                Waiting::Open(open) => match open.look() {
                    Ok(has_changes) => is_due |= has_changes,
                    Err(_) => *waiting = Waiting::Until(now + CATALOG_INTERVAL),
                },
                Waiting::Until(time) if *time <= now => (is_due, *time) = (true, now + RETRY_PAUSE),
                Waiting::Until(_) => {}
            }
        }
        is_due
    }
}

impl OpenSession {
    /// Whether the Pond should run.
    fn look(&mut self) -> Result<bool> {
        let Session { stream: Some(stream), control, state } = &mut self.session else { return Ok(true) };
        // If no run came for the last change, that change must not hide later ones.
        self.is_in_step &= !self.is_due;
        self.is_due = stream.look(!self.is_in_step)?;
        if !self.is_due && self.looked_at.elapsed() >= CATALOG_INTERVAL {
            self.looked_at = Instant::now();
            let names: Vec<_> = state.tables.values().map(|table| table.source.as_str()).collect();
            let shapes: Vec<_> = describe(control, &names)?.into_iter().map(|table| table.shape).collect();
            let may_advance =
                self.is_in_step && self.ran_at.elapsed() >= IDLE_INTERVAL && stream.position() > state.position;
            self.is_due = shapes != self.shapes
                || may_advance && state.slot().status(control)?.is_some_and(|slot| slot.held_bytes >= IDLE_BYTES);
            self.shapes = shapes;
        }
        Ok(self.is_due)
    }
}

/// Holds a run's session. When it is dropped, it leaves the session for the next run, or else a time to try again.
pub struct Handover {
    /// `None` if sessions are not kept.
    sessions: Option<Sessions>,
    location: String,
    started: Instant,
    pub session: Option<Session>,
    has_committed: bool,
}

impl Handover {
    pub fn new(sessions: Option<Sessions>, location: String) -> Self {
        Self { sessions, location, started: Instant::now(), session: None, has_committed: false }
    }

    /// Hands over the session of a run that has committed, and has moved its slot.
    pub fn commit(mut self) {
        self.has_committed = true;
        drop(self);
    }

    pub fn keeps_session(&self) -> bool {
        self.sessions.is_some()
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        let Some(sessions) = &self.sessions else { return };
        let now = Instant::now();
        let unlocked = |mut session: Session| NamedSlot::unlock(&mut session.control).is_ok().then_some(session);
        let waiting = match self.session.take().filter(|session| session.stream.is_some()).and_then(unlocked) {
            Some(session) => Waiting::Open(Box::new(OpenSession {
                shapes: session.state.tables.values().map(|table| table.shape.clone()).collect(),
                session,
                is_in_step: self.has_committed,
                is_due: false,
                looked_at: now,
                ran_at: now,
            })),
            // A long copy that keeps failing must not keep the server busy.
            None => Waiting::Until(now + RETRY_PAUSE.max(self.started.elapsed() * 4)),
        };
        lock(&sessions.0).insert(self.location.clone(), waiting);
    }
}
