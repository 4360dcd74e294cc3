//! The start of a run: it takes the Pond's slot, checks the server, and brings the publication up to date.

use ripple_engine::{Error, ErrorKind, Pond, Result, internal::follow};

use super::{
    PostgresTable,
    server::{Described, NamedSlot, Publication, Requirements, Server, SlotStatus, Stream, describe},
    state::State,
    wire::Connection,
};

/// A server that is ready for a run.
pub struct Prepared {
    pub server: Server,
    pub slot: NamedSlot,
    pub publication: Publication,
    pub tables: Vec<Described>,
    /// The slot's status, if it has all changes since the stored state. Otherwise there is no slot now.
    pub status: Option<SlotStatus>,
}

/// Describes the sources of `tables`.
pub fn describe_sources(control: &mut Connection, tables: &[PostgresTable]) -> Result<Vec<Described>> {
    describe(control, &Vec::from_iter(tables.iter().map(|table| table.source.as_str())))
}

/// Prepares the server for a run of the Pond at `location`. A `stream` that was kept open stays only if it can go on.
pub fn prepare(
    pond: &Pond,
    location: &str,
    stored: Option<&State>,
    tables: &[PostgresTable],
    control: &mut Connection,
    stream: &mut Option<Stream>,
) -> Result<Prepared> {
    let server = Server::describe(control)?;
    let tables = describe_sources(control, tables)?;
    let mut requirements =
        Requirements { server: &server, tables: &tables, publication: None, publication_sql: None, new_slots: 0 };
    if server.timeline.is_none() {
        // A standby cannot answer the next questions.
        requirements.check()?;
    }

    let own = stored.filter(|state| state.system == server.system && !state.is_copied_to(location));
    let slot = match own {
        Some(state) if !is_ahead(state.slot().status(control)?.as_ref(), state) => state.slot(),
        // The slot has moved on without us. If it has another name than ours would, it is another Catchment's.
        _ => NamedSlot::derive(control, pond.name(), location)?,
    };
    slot.lock(control)?;
    let status = slot.status(control)?;
    let publication = Publication::find(control, &slot.0)?;
    let gap = stored.and_then(|state| gap(state, &server, &slot, status.as_ref(), publication.as_ref(), location));
    let starts_over = stored.is_none() || gap.is_some();
    if starts_over {
        // A rival's commit moves the slot too. That only needs another attempt.
        follow::check_not_overtaken(pond)?;
    }

    let sql = Publication::sql_to_hold(publication.as_ref(), &slot.0, &tables, &server);
    requirements.publication = publication.as_ref();
    requirements.publication_sql = sql.as_deref();
    requirements.new_slots = if starts_over { 2 - u32::from(status.is_some()) } else { 0 };
    requirements.check()?;

    if let (Some(state), Some(gap)) = (stored, gap) {
        warn_of_gap(pond, state, gap, &slot);
    }
    let reader = status.as_ref().and_then(|status| status.reader);
    stream.take_if(|stream| starts_over || reader != Some(stream.process));
    if reader.is_some() && stream.is_none() {
        slot.end_stream(control)?;
    }
    if starts_over {
        control.query(&slot.drop_sql())?;
    }
    let publication = match sql {
        Some(sql) => control.query(&sql).and_then(|_| Publication::find(control, &slot.0))?,
        None => publication,
    };
    let publication =
        publication.ok_or_else(|| Error::new(ErrorKind::Conflict, "the publication was dropped; run again"))?;
    Ok(Prepared { server, slot, publication, tables, status: status.filter(|_| !starts_over) })
}

fn is_ahead(status: Option<&SlotStatus>, state: &State) -> bool {
    status.is_some_and(|status| status.confirmed > Some(state.position))
}

/// Why `slot` cannot give all changes since `state`, if it cannot.
fn gap(
    state: &State,
    server: &Server,
    slot: &NamedSlot,
    status: Option<&SlotStatus>,
    publication: Option<&Publication>,
    location: &str,
) -> Option<&'static str> {
    let gaps = [
        (state.system != server.system, "it followed another server or database before"),
        (state.is_copied_to(location), "it is a copy of another Catchment's Pond, and needs a slot of its own"),
        (
            state.slot != slot.0 || is_ahead(status, state),
            "its slot is ahead of it, as after a restore, or when a copy of the Catchment has run",
        ),
        (status.is_none(), "its slot is gone"),
        (status.is_some_and(|status| status.is_lost), "the server has removed WAL that its slot needed"),
        (
            state.timeline != server.timeline || status.is_some_and(|status| status.current < state.position),
            "the server was restored, or has failed over",
        ),
        (publication.is_none_or(|found| found.version != state.publication), "its publication was changed or dropped"),
    ];
    gaps.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

fn warn_of_gap(pond: &Pond, state: &State, gap: &str, slot: &NamedSlot) {
    let name = pond.name();
    let mut message =
        format!("Pond `{name}` copies its tables from PostgreSQL again, and logs the difference, because {gap}");
    if state.slot != slot.0 {
        let State { slot, place, location, .. } = state;
        message += &format!(
            "\nIts old slot `{slot}` stays in {place}, and holds back WAL. If no Pond at {location} uses it any more, run{}",
            state.slot().how_to_drop()
        );
    }
    follow::warn(pond, &message);
}
