//! The definition of one followed table.

use std::{fmt, sync::Arc};

use arrow::datatypes::DataType;
use ripple_engine::{Error, ErrorKind, Pond, Result, WriteTable};

/// A table of a Pond that follows one in PostgreSQL. It is a merge Trickle with that table's columns and key.
#[derive(Clone)]
pub struct PostgresTable {
    pub(super) name: String,
    pub(super) source: String,
    pub(super) types: Vec<(String, DataType)>,
    ripple: Option<String>,
    options: Arc<dyn Fn(WriteTable) -> WriteTable + Send + Sync>,
}

impl PostgresTable {
    /// The table `name`, which follows `source`. That is written as in SQL, such as `public.orders` or `shop."Order"`.
    pub fn new(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            source: source.into(),
            types: Vec::new(),
            ripple: None,
            options: Arc::new(|write| write),
        }
    }

    /// Stores `column`, or the items of that array, as `data_type`. Values are converted as `CAST` does. With `Utf8`,
    /// any value is stored as PostgreSQL's text for it.
    #[must_use]
    pub fn column_type(mut self, column: impl Into<String>, data_type: DataType) -> Self {
        self.types.push((column.into(), data_type));
        self
    }

    /// Sets the options of each write, as in `|write| write.retain_n(100)`. The source decides the columns and the pk.
    #[must_use]
    pub fn options(self, options: impl Fn(WriteTable) -> WriteTable + Send + Sync + 'static) -> Self {
        Self { options: Arc::new(options), ..self }
    }

    /// Writes the table as the Ripple `name`.
    #[must_use]
    pub fn ripple(self, name: impl Into<String>) -> Self {
        Self { ripple: Some(name.into()), ..self }
    }

    /// Its name in the Pond.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Refuses a connection string in place of the table's name. It is not repeated, since it may hold a password.
    ///
    /// # Errors
    /// [`ErrorKind::Build`] for such a name.
    pub fn check(&self) -> Result<()> {
        let mut outside_quotes = self.source.split('"').step_by(2);
        if !outside_quotes.any(|text| text.contains([':', '=', '@'])) {
            return Ok(());
        }
        let message = format!(
            "the source of `{}` must be a table, such as \"public.orders\"; \
             the connection comes from PGHOST, PGPORT, PGDATABASE, PGUSER and PGPASSWORD",
            self.name
        );
        Err(Error::new(ErrorKind::Build, message))
    }

    /// The run, as the Ripple that writes the table.
    pub(super) fn writer(&self, pond: &Pond) -> Pond {
        self.ripple.as_ref().map_or_else(|| pond.clone(), |name| pond.ripple(name))
    }

    pub(super) fn with_options(&self, write: WriteTable) -> WriteTable {
        (self.options)(write)
    }
}

impl fmt::Debug for PostgresTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresTable").field("name", &self.name).finish_non_exhaustive()
    }
}
