//! Decides a table's mode, columns, pk and options before rows are written to it.

use arrow::datatypes::SchemaRef;

use super::TableView;
use crate::{
    Env, Error, Result, Stamp,
    limits::MAX_CLUSTER_BITS,
    manifest::{Clustering, Mode, Table},
    names,
    schema::{self, Cast, Column, REPLACE_ADVICE},
};

/// Describes the table that a write expects. An option that is `None` keeps the stored table's value.
#[derive(Debug, Clone)]
pub struct Target {
    /// Its name.
    pub name: String,
    /// Its mode.
    pub mode: Mode,
    /// The columns of the rows that will be written.
    pub schema: SchemaRef,
    /// Its pk. An empty list means that it has none.
    pub pk: Option<Vec<String>>,
    /// How many runs' changes to keep; `Some(None)` keeps all.
    pub retain_runs: Option<Option<u64>>,
    /// For how many microseconds to keep changes; `Some(None)` keeps all.
    pub retain_micros: Option<Option<i64>>,
    /// The order of its compacted base.
    pub clustering: Option<Clustering>,
    /// What to do if the stored table differs.
    pub on_mismatch: OnMismatch,
    /// How stored rows are converted when the schema is replaced.
    pub cast: Cast,
    /// The names of the columns of `schema` that SQL computed as HUGEINT.
    pub hugeint_columns: Vec<String>,
}

/// What a write does when the stored table has another mode, pk or columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnMismatch {
    /// Accepts new columns and types that grow without loss, and refuses the rest.
    Evolve,
    /// Gives the table exactly the mode, pk and columns of the write. The history starts again unless only the pk
    /// differs.
    Replace,
}

/// Whether a table's history goes on after a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Continuity {
    /// The table is new, or its history starts again.
    Restart,
    /// The history goes on, with another pk.
    Rekey,
    /// The history goes on.
    Continue,
}

impl Target {
    /// A target with no options.
    pub fn new(name: &str, mode: Mode, schema: SchemaRef) -> Self {
        let name = name.to_owned();
        let on_mismatch = OnMismatch::Evolve;
        Self {
            name,
            mode,
            schema,
            pk: None,
            retain_runs: None,
            retain_micros: None,
            clustering: None,
            on_mismatch,
            cast: schema::cast_exactly,
            hugeint_columns: Vec::new(),
        }
    }

    /// The target that leaves the mode, columns and options of `view` as they are.
    pub fn like(view: &TableView) -> Self {
        let hugeint_columns = view.table().hugeint_columns.clone();
        Self { hugeint_columns, ..Self::new(view.name(), view.table().mode, view.schema().clone()) }
    }

    /// The table as it will be just before the new rows are written by a run with the stamp `now`.
    pub(super) fn table_before_write(
        &self,
        env: &Env,
        stored: Option<&TableView>,
        now: Stamp,
    ) -> Result<(Table, Continuity)> {
        let name = &self.name;
        stored.map_or(Ok(()), TableView::check_not_bare)?;
        let old = stored.map(|stored| &**stored.table());
        let columns = match stored {
            Some(stored) if self.on_mismatch == OnMismatch::Evolve => {
                schema::evolve(name, &stored.table().columns, &self.schema, &|column| stored.fits(env, column))?
            }
            _ => schema::columns_of(&self.schema)?,
        };
        // A ledger takes rows that are already encoded in its table's types.
        if self.mode == Mode::Ledger && schema::columns_of(&self.schema)?.iter().any(|column| !columns.contains(column))
        {
            return Err(Error::Schema(format!("the rows of `{name}` do not fit the new types; {REPLACE_ADVICE}")));
        }
        let remembered_pk = || old.map(|old| old.pk.clone()).filter(|_| self.mode != Mode::Plain).unwrap_or_default();
        let pk = resolve_columns(name, "pk", &self.pk.clone().unwrap_or_else(remembered_pk), &columns)?;
        let continuity = old.map_or(Ok(Continuity::Restart), |old| self.continuity(old, &columns, &pk))?;

        let mut table = match old.filter(|_| continuity != Continuity::Restart) {
            Some(old) => old.clone(),
            None => Table::empty(self.mode, Vec::new(), now),
        };
        if table.columns != columns || continuity == Continuity::Rekey {
            table.key_index = None;
        }
        let (retention, clustering) = old.map(|old| (old.retention, old.clustering.clone())).unwrap_or_default();
        table.retention.runs = self.retain_runs.unwrap_or(retention.runs);
        table.retention.micros = self.retain_micros.unwrap_or(retention.micros);
        table.clustering = check_clustering(name, self.clustering.clone().unwrap_or(clustering), &columns)?;
        if continuity == Continuity::Rekey || table.pk.is_empty() {
            table.pk = pk;
        }
        table.hugeint_columns = resolve_columns(name, "result", &self.hugeint_columns, &columns)?;
        table.columns = columns;
        Ok((table, continuity))
    }

    /// Compares the stored table with the wanted `columns` and `pk`, and refuses a difference that is not allowed.
    fn continuity(&self, old: &Table, columns: &[Column], pk: &[String]) -> Result<Continuity> {
        let same_pk = old.pk.len() == pk.len() && pk.iter().all(|column| old.pk.contains(column));
        let name = &self.name;
        let refuse = |why: String| {
            Err(Error::Invalid(format!(
                "{why}. To change that, replace its schema (`--replace-schema`, `replace_schema`) or drop it"
            )))
        };
        let describe = |pk: &[String]| match pk {
            [] => "no pk".to_owned(),
            _ => format!("the pk {}", names::list(pk.iter().map(String::as_str))),
        };
        match self.on_mismatch {
            _ if old.seed => Ok(Continuity::Restart),
            OnMismatch::Replace if old.mode != self.mode || old.columns != columns => Ok(Continuity::Restart),
            OnMismatch::Replace if !same_pk => Ok(Continuity::Rekey),
            OnMismatch::Evolve if old.mode != self.mode => {
                refuse(format!("`{name}` is {}, and this write is for {}", old.mode, self.mode))
            }
            OnMismatch::Evolve if !same_pk => {
                refuse(format!("`{name}` has {}, and this write has {}", describe(&old.pk), describe(pk)))
            }
            _ => Ok(Continuity::Continue),
        }
    }
}

/// The names in `wanted`, spelled as in `columns`. It refuses an unknown or repeated name, and names `option` in the
/// error.
fn resolve_columns(table: &str, option: &str, wanted: &[String], columns: &[Column]) -> Result<Vec<String>> {
    let mut found: Vec<String> = Vec::new();
    for name in wanted {
        let Some(column) = columns.iter().find(|column| names::same(&column.name, name)) else {
            let columns = names::list(columns.iter().map(|column| column.name.as_str()));
            return Err(Error::Invalid(format!(
                "the {option} of `{table}` names `{name}`, which is not among its columns: {columns}"
            )));
        };
        if found.contains(&column.name) {
            return Err(Error::Invalid(format!("the {option} of `{table}` names `{name}` twice; name it once")));
        }
        found.push(column.name.clone());
    }
    Ok(found)
}

/// Checks the clustering that was asked for, and returns it in its normal form.
fn check_clustering(table: &str, asked: Clustering, columns: &[Column]) -> Result<Clustering> {
    let columns = resolve_columns(table, "cluster_by", &asked.columns, columns)?;
    let column_count = columns.len() as u32;
    let interleave = asked.interleave && column_count > 1;
    let refuse = |why: String| Err(Error::Invalid(format!("`{table}`: {why}")));
    match asked.bits {
        Some(_) if column_count == 0 => {
            refuse("cluster_bits needs cluster_by; name the columns, or leave it out".into())
        }
        Some(bits) if !(column_count..=MAX_CLUSTER_BITS).contains(&bits) => refuse(format!(
            "cluster_bits is {bits}; for {column_count} columns, give from {column_count} to {MAX_CLUSTER_BITS}"
        )),
        _ if interleave && column_count > MAX_CLUSTER_BITS => {
            refuse(format!("at most {MAX_CLUSTER_BITS} columns can be interleaved; name fewer in cluster_by"))
        }
        bits => Ok(Clustering { columns, interleave, bits: bits.filter(|_| interleave) }),
    }
}
