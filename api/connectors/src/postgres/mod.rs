//! Follows tables of PostgreSQL by logical replication.
//!
//! ```no_run
//! use ripple_connectors::postgres::{Postgres, PostgresTable};
//! use ripple_engine::{Catchment, agg};
//!
//! # async fn example() -> ripple_engine::Result<()> {
//! let catchment = Catchment::open("catchment").await?;
//! let postgres = &Postgres::new();
//! let refresh = catchment.begin("shop").run(|pond| async move {
//!     postgres.read(&pond, [PostgresTable::new("orders", "public.orders")]).await?;
//!     pond.trickle("orders").aggregate("product", [("total", agg::sum("amount"))]).merge("revenue").await
//! });
//! refresh.await?;
//! # Ok(()) }
//! ```

mod follower;
mod prepare;
mod rows;
mod run;
mod server;
mod session;
mod state;
mod table;
mod upkeep;
mod wire;

use std::fmt;

use ripple_engine::{
    Catchment, Error, ErrorKind, Pond, Purpose, Result, Rows, Wait,
    internal::{PondExt, blocking, follow, same},
};

use self::{
    rows::Columns,
    server::{Requirements, Server},
    session::Sessions,
    wire::{Connection, Keywords, Settings, Use},
};
pub use self::{table::PostgresTable, upkeep::Slot};

/// The way to one database. It connects only when it is used.
///
/// The connection comes from libpq's variables, such as `PGHOST` and `PGPASSWORD`, and from its password file.
#[derive(Clone, Default)]
pub struct Postgres {
    keywords: Keywords,
    sessions: Option<Sessions>,
}

impl Postgres {
    /// The database that the environment names.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets one of libpq's keywords, such as `host`, `dbname` or `sslmode`, in place of its variable.
    #[must_use]
    pub fn setting(mut self, keyword: impl Into<String>, value: impl Into<String>) -> Self {
        self.keywords.insert(keyword.into(), value.into());
        self
    }

    /// Keeps each Pond's stream open after a run, until this value and its clones are dropped. Runs then start sooner.
    /// Call [`has_changes`](Self::has_changes) several times a second, because it also answers the server.
    #[must_use]
    pub fn keep_open(self) -> Self {
        Self { sessions: Some(self.sessions.unwrap_or_default()), ..self }
    }

    /// Brings `tables` up to date in the run `pond`. The first run copies each, and later runs take what has committed
    /// since. They share the Pond's one slot, so give all of them in one call, in every run.
    ///
    /// The slot moves only once the run has committed. A run that only explains or verifies changes nothing on the
    /// server.
    ///
    /// # Errors
    /// [`ErrorKind::Input`] if the server or a table is not set up for replication; the message has the SQL that mends
    /// it. [`ErrorKind::Delta`] for a value that its column cannot hold, and [`ErrorKind::Storage`] if the connection
    /// fails. After an error, do not commit the run.
    pub async fn read(&self, pond: &Pond, tables: impl IntoIterator<Item = PostgresTable>) -> Result<()> {
        let tables = Vec::from_iter(tables);
        for (at, table) in tables.iter().enumerate() {
            table.check()?;
            if tables[..at].iter().any(|other| same(&other.name, &table.name)) {
                return Err(Error::new(ErrorKind::Build, format!("`{}` is followed twice; rename one", table.name)));
            }
        }
        let Self { keywords, sessions } = self.clone();
        let pond = pond.clone();
        let refuse = |message: &str| Err(Error::new(ErrorKind::Build, message));
        blocking(move || match follow::purpose(&pond)? {
            _ if tables.is_empty() => Ok(()),
            _ if follow::is_local(&pond) => refuse(
                "a local run never connects to PostgreSQL; follow the table with `postgres` in pond.toml, and give it a Puddle",
            ),
            _ if !follow::is_first_use(&pond, "postgres") => {
                refuse("this run has read PostgreSQL already; a Pond has one slot, so name all of its tables in one place")
            }
            Purpose::Write => run::run(&pond, &tables, &keywords, sessions),
            purpose => declare(&pond, &tables, &keywords, purpose),
        })
        .await
    }

    /// Whether a Pond that was [kept open](Self::keep_open) should run again. That is so after a commit to one of its
    /// tables, a change to their columns, or a lost connection, and when its slot should move past other tables' WAL.
    /// It does not wait.
    pub async fn has_changes(&self) -> bool {
        let Some(sessions) = self.sessions.clone() else { return false };
        blocking(move || Ok(sessions.has_changes())).await.unwrap_or(true)
    }

    /// The slot of `pond`, if it follows any table.
    ///
    /// # Errors
    /// If the Pond cannot be read.
    pub async fn slot(&self, catchment: &Catchment, pond: &str) -> Result<Option<Slot>> {
        let pond = catchment.begin(pond).purpose(Purpose::Explain).await?;
        let keywords = self.keywords.clone();
        blocking(move || upkeep::slot(&pond, &keywords)).await
    }

    /// Removes the slot and the publication of the run's Pond if no table follows PostgreSQL any more, as after
    /// [`Pond::drop_table`]. Returns the name of the slot that it released.
    ///
    /// # Errors
    /// If the server cannot be reached. The message has the SQL that releases the slot by hand.
    pub async fn release_unused(&self, pond: &Pond) -> Result<Option<String>> {
        let Self { keywords, sessions } = self.clone();
        let pond = pond.clone();
        blocking(move || upkeep::release_unused(&pond, &keywords, sessions.as_ref())).await
    }

    /// Makes the run's Pond forget its slot, and leaves the server as it is. This is for a server that is gone.
    pub fn forget_slot(pond: &Pond) {
        state::State::remove(pond);
    }
}

/// Gives a run that writes nothing the columns of `tables`. The server is asked only about those that are not stored.
fn declare(pond: &Pond, tables: &[PostgresTable], keywords: &Keywords, purpose: Purpose) -> Result<()> {
    let mut unknown = Vec::new();
    for table in tables {
        match pond.table_info(&table.name).wait()?.filter(|stored| !stored.pk.is_empty()) {
            Some(_) if purpose == Purpose::Verify => pond.keep(&table.name),
            Some(stored) => {
                _ = table.writer(pond).upsert(&table.name, Rows::from_batches(stored.schema, Vec::new())).wait()?
            }
            None => unknown.push(table.clone()),
        }
    }
    if unknown.is_empty() {
        return Ok(());
    }
    let mut control = Connection::open(&Settings::new(keywords)?, Use::Sql)?;
    let server = Server::describe(&mut control)?;
    let sources = prepare::describe_sources(&mut control, &unknown)?;
    Requirements { server: &server, tables: &sources, publication: None, publication_sql: None, new_slots: 0 }
        .check()?;
    for (table, source) in unknown.iter().zip(&sources) {
        let no_rows = Rows::from_batches(Columns::new(source, &table.types, None, |_| Ok(0))?.schema, Vec::new());
        table.writer(pond).merge_table(&table.name, no_rows).pk(&source.shape.key).replace_schema(true).wait()?;
    }
    Ok(())
}

impl fmt::Debug for Postgres {
    /// The values are left out, since one may be a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").field("keywords", &self.keywords.keys()).finish_non_exhaustive()
    }
}
