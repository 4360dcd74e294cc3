//! Work on a Pond's slot that takes no rows: showing it, and releasing it.

use std::{collections::BTreeMap, time::Duration};

use ripple_engine::{Error, ErrorKind, Pond, Result, Wait, internal::follow};

use super::{
    server::Server,
    session::Sessions,
    state::{State, location_of},
    wire::{Connection, Keywords, Settings, Use},
};

/// A look at the slot is part of listing tables, which must not hang on a server that is down.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

/// A Pond's replication slot.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Slot {
    /// Its name on the server. The publication has the same.
    pub name: String,
    /// For each table that is followed, by its name in lower case, its name in PostgreSQL.
    pub tables: BTreeMap<String, String>,
    /// How many bytes of WAL the server keeps for it. It is an error if the server cannot be asked, or the slot is gone.
    pub held_bytes: Result<u64>,
}

/// The slot of the Pond, if it has one.
pub fn slot(pond: &Pond, keywords: &Keywords) -> Result<Option<Slot>> {
    let Some(state) = State::load(pond)? else { return Ok(None) };
    let held_bytes = Settings::new(keywords).and_then(|settings| {
        let timeout = settings.timeout.map_or(SHORT_TIMEOUT, |timeout| timeout.min(SHORT_TIMEOUT));
        let status = state.slot().status(&mut connect(&Settings { timeout: Some(timeout), ..settings }, &state)?)?;
        let gone = || Error::new(ErrorKind::Input, "the slot is gone or lost, so the next run copies the tables again");
        status.filter(|status| !status.is_lost).map(|status| status.held_bytes).ok_or_else(gone)
    });
    let tables = state.tables.into_iter().map(|(name, table)| (name, table.source)).collect();
    Ok(Some(Slot { name: state.slot, tables, held_bytes }))
}

/// Removes the Pond's slot and publication if none of its tables needs them, and returns the slot's name.
///
/// This happens before the commit. If the run then fails, a later one finds the slot gone, and copies.
pub fn release_unused(pond: &Pond, keywords: &Keywords, sessions: Option<&Sessions>) -> Result<Option<String>> {
    let Some(state) = State::load(pond)? else { return Ok(None) };
    for (name, table) in &state.tables {
        if pond.table_info(name).wait()?.is_some_and(|stored| !stored.retired && table.describes(&stored)) {
            return Ok(None);
        }
    }
    let location = location_of(pond)?;
    if state.is_copied_to(&location) {
        State::remove(pond);
        return Ok(None);
    }
    drop(sessions.map(|sessions| sessions.take(&location, None)));
    let slot = state.slot();
    let release = || {
        let mut control = connect(&Settings::new(keywords)?, &state)?;
        slot.lock(&mut control)?;
        follow::check_not_overtaken(pond)?;
        slot.end_stream(&mut control)?;
        control.query(&slot.drop_sql()).map(|_| control)
    };
    let mut control = release().map_err(|error: Error| {
        let State { slot: name, place, .. } = &state;
        let advice =
            format!("The slot `{name}` holds back WAL in {place}. To release it there, run{}", slot.how_to_drop());
        Error::new(error.kind(), format!("{error}\n{advice}"))
    })?;
    let sql = slot.drop_publication_sql();
    if control.query(&sql).is_err() {
        follow::warn(pond, &format!("the slot is released, but its publication stays; as its owner, run\n    {sql}"));
    }
    State::remove(pond);
    Ok(Some(state.slot))
}

/// Connects to the database that `state` is about.
fn connect(settings: &Settings, state: &State) -> Result<Connection> {
    let mut control = Connection::open(settings, Use::Sql)?;
    if Server::describe(&mut control)?.system == state.system {
        return Ok(control);
    }
    let message = format!(
        "the Pond follows {}, and {} is another; check PGHOST, PGPORT and PGDATABASE",
        state.place,
        settings.place()
    );
    Err(Error::new(ErrorKind::Input, message))
}
