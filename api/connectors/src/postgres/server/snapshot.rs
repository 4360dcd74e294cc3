//! Reads whole tables as they were at one position of the log.

use postgres_protocol::message::frontend;
use ripple_engine::Result;

use super::{Column, Described, Lsn, NamedSlot};
use crate::postgres::wire::{Connection, Settings, Use, identifier, literal, malformed};

/// A transaction that sees exactly the commits before [`position`](Self::position). A temporary slot starts there, so a
/// run that fails or is killed leaves no slot behind.
pub struct Snapshot {
    connection: Connection,
    slot: String,
    pub position: Lsn,
}

impl Snapshot {
    /// Waits for the transactions that are writing now, and then takes the snapshot.
    pub fn take(settings: &Settings) -> Result<Self> {
        let mut connection = Connection::open(settings, Use::Replication)?;
        connection.patience = None;
        // The server then stops waiting if this process dies. Some operating systems lack the setting.
        _ = connection.query("SET client_connection_check_interval = '1s'");
        let slot: String = connection.query_json("SELECT to_json('ripple_copy_' || pg_backend_pid())")?;
        connection.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")?;
        let create = format!("CREATE_REPLICATION_SLOT {} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT", identifier(&slot));
        let position = connection.query(&create)?.into_iter().flatten().nth(1).flatten().ok_or_else(malformed)?;
        Ok(Self { connection, slot, position: position.try_into()? })
    }

    /// The server processes whose transactions would keep [`take`](Self::take) waiting, and are some seconds old.
    pub fn obstacles(connection: &mut Connection) -> Result<Vec<String>> {
        connection.query_json(
            "SELECT to_json(ARRAY(SELECT pid::text FROM pg_stat_activity
                                  WHERE backend_xid IS NOT NULL AND coalesce(now() - xact_start > '3s', true)))",
        )
    }

    /// Keeps `table` from being altered or truncated, which an older snapshot would see as an empty table.
    pub fn lock(&mut self, table: &Described) -> Result<()> {
        // `LOCK TABLE` would need a privilege on the whole table, where this takes one on its columns.
        self.connection.query(&format!("SELECT FROM {} LIMIT 0", table.name)).map(drop)
    }

    /// The most decimal places that a value of the `numeric` column has.
    pub fn decimal_places(&mut self, table: &Described, column: &Column) -> Result<u32> {
        let name = identifier(&column.name);
        let values = if column.depth > 0 { format!("unnest({name})") } else { name };
        self.connection.query_json(&format!(
            "SELECT to_json(coalesce(max(min_scale(value)), 0)) FROM (SELECT {values} FROM {}) all_values (value)",
            table.name
        ))
    }

    /// Starts to read all rows of `table`, or those of one `partition`.
    pub fn start_copy(&mut self, table: &Described, partition: Option<u32>) -> Result<()> {
        let columns: Vec<_> = table.shape.columns.iter().map(|column| identifier(&column.name)).collect();
        // The user may have no privilege on the partition itself, so its bounds select it.
        let bounds = partition.map(|oid| format!("SELECT to_json(pg_get_partition_constraintdef({oid}))"));
        let bounds: Option<String> = bounds.map_or(Ok(None), |sql| self.connection.query_json(&sql))?;
        let filter = bounds.as_deref().unwrap_or("true");
        let copy = format!("COPY (SELECT {} FROM {} WHERE {filter}) TO STDOUT", columns.join(", "), table.name);
        self.connection.send(|out| frontend::query(&copy, out))?;
        self.connection.expect(b'H').map(drop)
    }

    /// Gives `take` each value of the copy's next row, with its column. Returns false at the end, once.
    pub fn next_row(&mut self, mut take: impl FnMut(usize, Option<&str>)) -> Result<bool> {
        let (b'd', line) = self.connection.receive()? else { return self.connection.rows().map(|_| false) };
        let line = std::str::from_utf8(&line).ok().and_then(|line| line.strip_suffix('\n')).ok_or_else(malformed)?;
        for (column, text) in line.split('\t').enumerate() {
            match text {
                "\\N" => take(column, None),
                _ if text.contains('\\') => take(column, Some(&unescape(text))),
                _ => take(column, Some(text)),
            }
        }
        Ok(true)
    }

    /// Ends the transaction, so that it holds no lock while the run goes on.
    pub fn end(&mut self) -> Result<()> {
        self.connection.query("COMMIT").map(drop)
    }

    /// Makes the lasting slot `slot`, which starts at the snapshot.
    pub fn keep_as(&mut self, slot: &NamedSlot) -> Result<()> {
        let (from, to) = (literal(&self.slot), literal(&slot.0));
        self.connection.query(&format!("SELECT pg_copy_logical_replication_slot({from}, {to}, false)"))?;
        self.connection.query(&format!("SELECT pg_drop_replication_slot({from})")).map(drop)
    }
}

/// Undoes the backslashes of `COPY`'s text format.
fn unescape(text: &str) -> String {
    let mut characters = text.chars();
    let next = || {
        Some(match characters.next()? {
            '\\' => match characters.next()? {
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                itself => itself,
            },
            plain => plain,
        })
    };
    std::iter::from_fn(next).collect()
}
