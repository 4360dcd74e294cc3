//! The replication slot, which makes the server keep the WAL that a Pond has not taken yet.

use std::time::{Duration, Instant};

use ripple_engine::{Error, ErrorKind, Result};
use serde::Deserialize;

use super::Lsn;
use crate::postgres::wire::{Connection, identifier, literal};

/// How long to wait for another run to finish with the slot.
const LOCK_WAIT: &str = "60s";
/// How long the server may take to notice a closed stream, or to record a position.
const SETTLE_WAIT: Duration = Duration::from_secs(10);
/// A slot's name has at most 63 bytes.
const POND_NAME_BYTES: usize = 32;

/// A slot that exists.
#[derive(Deserialize)]
pub struct SlotStatus {
    /// The server process that streams from it.
    pub reader: Option<u32>,
    /// Whether the server has given up on it, and removed WAL that it needs.
    pub is_lost: bool,
    /// A stream cannot start before this.
    pub confirmed: Option<Lsn>,
    /// The WAL that the server keeps for it.
    pub held_bytes: u64,
    /// The end of the server's log.
    pub current: Lsn,
}

/// The slot of some name, which need not exist.
#[derive(Debug, Clone, PartialEq)]
pub struct NamedSlot(pub String);

impl NamedSlot {
    /// The slot for the Pond `pond`, whose folder is `location`. A path means something else on each machine, so the
    /// client's address counts too. A Catchment that is deleted and made again finds its old slot, and leaves none behind.
    pub fn derive(connection: &mut Connection, pond: &str, location: &str) -> Result<Self> {
        let machine = if location.contains("://") { "NULL" } else { "inet_client_addr()" };
        let hash: String = connection.query_json(&format!(
            "SELECT to_json(to_hex(hashtextextended(concat_ws('|', {}, current_database(), {machine}), 0)))",
            literal(location)
        ))?;
        let allowed = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
        Ok(Self(format!("ripple_{}_{hash}", pond.chars().take(POND_NAME_BYTES).map(allowed).collect::<String>())))
    }

    pub fn status(&self, connection: &mut Connection) -> Result<Option<SlotStatus>> {
        connection.query_json(&format!(
            "SELECT json_build_object(
                'reader', active_pid,
                'is_lost', wal_status IS NOT DISTINCT FROM 'lost' OR to_json(s)->>'invalidation_reason' IS NOT NULL,
                'confirmed', confirmed_flush_lsn,
                'held_bytes', greatest(pg_current_wal_lsn() - restart_lsn, 0),
                'current', pg_current_wal_insert_lsn())
             FROM pg_replication_slots s WHERE slot_name = {} AND database = current_database()",
            literal(&self.0)
        ))
    }

    /// Waits until no other run uses the slot, and keeps others away until `connection` is unlocked or closed. The
    /// slot's own lock is not enough, because a first run makes the slot only after it has committed.
    pub fn lock(&self, connection: &mut Connection) -> Result<()> {
        let key = format!("hashtextextended({}, 0)", literal(&self.0));
        match connection.query(&format!("SET lock_timeout = '{LOCK_WAIT}'; SELECT pg_advisory_lock({key})")) {
            Err(_) if connection.error_code() == "55P03" => Err(self.busy("another run of the Pond")),
            locked => locked.map(drop),
        }
    }

    pub fn unlock(connection: &mut Connection) -> Result<()> {
        connection.query("SELECT pg_advisory_unlock_all()").map(drop)
    }

    /// Ends any stream from the slot. The caller has the lock, so that stream is not in a run: it is left from a killed
    /// process, or a watch keeps it open, and will connect again.
    pub fn end_stream(&self, connection: &mut Connection) -> Result<()> {
        let name = literal(&self.0);
        // Another user's process cannot be ended, but it may be about to end by itself.
        _ = connection.query(&format!(
            "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = {name} AND active"
        ));
        match self.wait_until(connection, |status| status.reader.is_none())?.and_then(|status| status.reader) {
            Some(process) => Err(self.busy(&format!("the server's process {process}"))),
            None => Ok(()),
        }
    }

    fn busy(&self, user: &str) -> Error {
        Error::new(ErrorKind::Storage, format!("{user} is using the slot `{}`; try again when it has ended", self.0))
    }

    /// The slot's status once it `is_ready` or gone, or after some seconds.
    pub fn wait_until(
        &self,
        connection: &mut Connection,
        is_ready: impl Fn(&SlotStatus) -> bool,
    ) -> Result<Option<SlotStatus>> {
        let start = Instant::now();
        loop {
            let status = self.status(connection)?;
            if status.as_ref().is_none_or(&is_ready) || start.elapsed() > SETTLE_WAIT {
                return Ok(status);
            }
            std::thread::sleep(Duration::from_millis(1) + start.elapsed() / 4);
        }
    }

    /// The SQL that removes the slot, if it exists.
    pub fn drop_sql(&self) -> String {
        format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {};",
            literal(&self.0)
        )
    }

    /// The SQL that removes the slot's publication, if it exists.
    pub fn drop_publication_sql(&self) -> String {
        format!("DROP PUBLICATION IF EXISTS {};", identifier(&self.0))
    }

    /// Lines for a message, with the SQL that removes both.
    pub fn how_to_drop(&self) -> String {
        format!("\n    {}\n    {}", self.drop_sql(), self.drop_publication_sql())
    }
}
