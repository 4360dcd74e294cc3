//! The Ripples that follow PostgreSQL. They share the Pond's one slot, so they run as one step, before all others.

use ripple_connectors::postgres::PostgresTable;
use ripple_engine::{Catchment, Error, ErrorKind, Pond, Purpose, Result};

use super::{Definition, Ripple, Runner, ripple::RippleBody};
use crate::{
    manifest::RippleWork,
    names::{TableRef, same},
};

impl Ripple {
    /// The Ripple that keeps `table` equal to its source in PostgreSQL, as `postgres = "..."` does in `pond.toml`. It
    /// has the table's name. [`Project::postgres`](super::Project::postgres) can set the connection.
    pub fn postgres(table: PostgresTable) -> Self {
        let name = table.name().to_owned();
        Self::with_body(name, RippleBody::Manifest(Box::new(RippleWork::Postgres(table))))
    }

    /// The table that it follows, if it does.
    pub(crate) fn postgres_table(&self) -> Option<&PostgresTable> {
        let RippleBody::Manifest(work) = &self.body else { return None };
        if let RippleWork::Postgres(table) = &**work { Some(table) } else { None }
    }
}

impl Definition {
    /// Whether `pond.table` is one of its own tables that follow PostgreSQL.
    pub fn follows(&self, pond: &str, table: &str) -> bool {
        let mut followed = self.ripples.iter().filter_map(Ripple::postgres_table);
        same(pond, &self.name) && followed.any(|followed| same(followed.name(), table))
    }

    /// `marks`, with all Ripples that follow PostgreSQL if it has one of them. A transaction may span their tables.
    pub(super) fn with_whole_transactions(&self, marks: Vec<bool>) -> Vec<bool> {
        let follows = || self.ripples.iter().map(|ripple| ripple.postgres_table().is_some());
        let has_one = follows().zip(&marks).any(|(follows, is_marked)| follows && *is_marked);
        follows().zip(&marks).map(|(follows, is_marked)| *is_marked || follows && has_one).collect()
    }
}

impl Runner {
    /// Runs those of the `selected` Ripples that follow PostgreSQL. An error comes with the number of the first.
    pub(super) async fn follow_postgres(
        &self,
        definition: &Definition,
        pond: &Pond,
        selected: &[bool],
    ) -> Result<(), (usize, Error)> {
        let Some(first) = definition.ripples.iter().position(|ripple| ripple.postgres_table().is_some()) else {
            self.release_slot(pond).await;
            return Ok(());
        };
        if !selected[first] {
            return Ok(());
        }
        let as_ripple = |ripple: &Ripple| Some(ripple.postgres_table()?.clone().ripple(&ripple.name));
        let tables: Vec<_> = definition.ripples.iter().filter_map(as_ripple).collect();
        let read = match &self.sources {
            Some(puddles) => take_puddles(pond, &tables, puddles).await,
            None => {
                self.observer.start(&format!("reading PostgreSQL for {}", definition.name), None);
                self.postgres.read(pond, tables).await
            }
        };
        read.map_err(|error| (first, error.context(format_args!("Pond `{}`", definition.name))))
    }

    /// Releases the slot of a Pond whose Ripples no longer follow PostgreSQL. It would hold back WAL for ever.
    async fn release_slot(&self, pond: &Pond) {
        if self.purpose == Purpose::Write
            && let Err(error) = self.postgres.release_unused(pond).await
        {
            let name = pond.name();
            self.observer.warn(&format!("Pond `{name}` no longer follows PostgreSQL, but {error}"));
        }
    }
}

/// In a local run, each of `tables` takes the rows of its Puddle, and no server is asked.
async fn take_puddles(pond: &Pond, tables: &[PostgresTable], puddles: &Catchment) -> Result<()> {
    for name in tables.iter().map(PostgresTable::name) {
        let target = TableRef::new(pond.name(), name);
        let pk = puddles.table_info(&target.to_string()).await?.map(|puddle| puddle.pk).unwrap_or_default();
        if pk.is_empty() {
            return Err(Error::new(
                ErrorKind::Build,
                format!(
                    "the Puddle for `{target}` has no `pk`; give it the key of the table in PostgreSQL, and hydrate it again"
                ),
            ));
        }
        pond.ripple(name).merge_table(name, puddles.query(target.select_all()).await?).pk(&pk).await?;
    }
    Ok(())
}
