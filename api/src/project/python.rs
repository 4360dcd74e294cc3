//! Ponds with code in Python. The Python package imports that code, and this module puts it in order with the rest.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::future::BoxFuture;
use ripple_engine::{Error, ErrorKind, Function, Mode, Pond, Result, Rows};

use super::{Definition, Hydration, Ripple, definition::order, graph::Graph};
use crate::{
    names::{own_table, same, tables_behind},
    observer::Observer,
};

const RIPPLES_FILE: &str = "src/pond.py";
const PUDDLES_FILE: &str = "src/puddles.py";
const GET_THE_WHEEL: &str = "use the ripple-run of the Python package `ripple_engine`: `pip install .` in a checkout \
                             of Ripple builds and installs its wheel";

/// Imports the Python in a Pond's folder. With the root of a Catchment to take samples from, it imports the Puddles too.
pub type Importer = fn(dir: &Path, samples: Option<&Path>) -> Result<PythonCode>;

/// A call of a Python function that is in progress.
type Pending<T> = BoxFuture<'static, Result<T>>;

/// How to get a project's Python.
#[derive(Debug, Clone)]
pub struct Python {
    pub import: Importer,
    /// The Catchment that Puddles take samples from. It is `None` if no Puddle is needed.
    pub samples: Option<PathBuf>,
}

/// What a Pond defines in Python.
#[derive(Debug, Default)]
pub struct PythonCode {
    /// Its Ripples, in the order of their definition.
    pub ripples: Vec<PythonRipple>,
    /// Its Puddles.
    pub puddles: Vec<PythonPuddle>,
    /// Its scalar functions.
    pub functions: Vec<Function>,
    /// The files that hold the code.
    pub files: Vec<PathBuf>,
}

/// A Ripple in Python.
pub struct PythonRipple {
    /// Its name.
    pub name: String,
    /// The Ripples that must finish first.
    pub parents: Vec<String>,
    /// The tables that it reads, if it says so.
    pub reads: Option<Vec<String>>,
    /// The tables that it writes, if it says so.
    pub writes: Option<Vec<String>>,
    /// Where its table is published as Delta, if it is.
    pub publish_delta: Option<PathBuf>,
    /// Runs it. It is also given the Ripples that come neither before nor after it, whose tables it must not read.
    pub call: Arc<dyn Fn(Pond, Vec<String>) -> Pending<()> + Send + Sync>,
}

/// A Puddle in Python.
#[derive(Clone)]
pub struct PythonPuddle {
    /// `pond.table`, or the name of a Pond if the function names each table itself.
    pub target: String,
    /// Whether `pond test` keeps it whole in every round.
    pub fixed: bool,
    /// Computes its tables.
    pub call: Arc<dyn Fn(Hydration) -> Pending<Vec<PuddleTable>> + Send + Sync>,
}

/// One table of a Puddle.
#[derive(Debug)]
pub struct PuddleTable {
    /// Its name within its Pond.
    pub name: String,
    /// How it takes changes.
    pub mode: Mode,
    /// Its pk, if it has one.
    pub pk: Vec<String>,
    /// Its rows.
    pub rows: Rows,
}

impl fmt::Debug for PythonRipple {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PythonRipple").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for PythonPuddle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PythonPuddle").field("target", &self.target).finish_non_exhaustive()
    }
}

impl Python {
    /// The code of the Pond in `dir`. A Pond that has none costs no import.
    pub(super) fn code(&self, dir: &Path) -> Result<PythonCode> {
        let has_puddles = self.samples.is_some() && dir.join(PUDDLES_FILE).exists();
        if !has_puddles && !dir.join(RIPPLES_FILE).exists() {
            return Ok(PythonCode::default());
        }
        let place = dir.join("src");
        (self.import)(dir, self.samples.as_deref())
            .map_err(|error| error.context(format_args!("cannot import the Python in {}", place.display())))
    }
}

/// Fails or warns if the Pond has Ripples in Python that this program cannot run. That must not look like success.
pub(super) fn check_ripples_can_run(definition: &Definition, observer: &dyn Observer) -> Result<()> {
    let file = definition.dir.join(RIPPLES_FILE);
    if definition.runs_python || !file.exists() {
        return Ok(());
    }
    let message = format!("the Ripples in {} are Python, which this program cannot run", file.display());
    // Any other file is what is left of a Duckstring project, whose Ripples may all have been written again.
    let is_for_ripple = std::fs::read_to_string(&file).is_ok_and(|code| code.contains("ripple_engine"));
    if is_for_ripple || definition.ripples.is_empty() {
        return Err(Error::new(ErrorKind::Build, format!("{message}; {GET_THE_WHEEL}")));
    }
    observer.warn(&format!("{message}; remove that file if they are all in pond.toml or in Rust, or {GET_THE_WHEEL}"));
    Ok(())
}

/// Warns if the Pond has Puddles in Python that this program cannot run.
pub fn warn_of_skipped_puddles(definition: &Definition, observer: &dyn Observer) {
    let file = definition.dir.join(PUDDLES_FILE);
    if !definition.runs_python && file.exists() {
        let file = file.display();
        observer.warn(&format!("the Puddles in {file} are Python, which this program cannot run; {GET_THE_WHEEL}"));
    }
}

/// Adds the `python` Ripples to the other `ripples` of `pond`.
///
/// A function's tables are unknown unless it declares them. So that the two kinds mix without that:
/// - a Ripple that reads a table with no known writer waits for the functions, which may write it;
/// - a function waits for the other Ripples that depend on no function, since it may read their tables.
pub(super) fn add_ripples(pond: &str, mut ripples: Vec<Ripple>, python: Vec<PythonRipple>) -> Result<Vec<Ripple>> {
    if python.is_empty() {
        return Ok(ripples);
    }
    let others = 0..ripples.len();
    let mut written: Vec<String> = ripples.iter().flat_map(|ripple| ripple.writes.clone()).collect();
    written.extend(python.iter().flat_map(|function| function.writes.iter().flatten().cloned()));
    for function in &python {
        let own_name = Some(function.name.clone()).filter(|name| !written.iter().any(|table| same(table, name)));
        written.extend(own_name.clone().filter(|_| function.writes.is_none()));
        let writes = function.writes.clone().unwrap_or_else(|| own_name.into_iter().collect());
        let ripple = with_body(function, Vec::new()).parents(&function.parents).writes(writes);
        let ripple = function.publish_delta.iter().fold(ripple, Ripple::publish_delta);
        ripples.push(ripple.reads(function.reads.clone().unwrap_or_default()));
    }
    let functions = || (others.end..).zip(&python);
    let only = |marked: usize| Vec::from_iter((0..others.end + python.len()).map(|index| index == marked));

    let mut graph = order(pond, &ripples)?;
    for reader in others.clone() {
        let mut own = ripples[reader].reads.iter().filter_map(|table| own_table(pond, table));
        if own.any(|read| !tables_behind(read).any(|table| written.iter().any(|known| same(known, table)))) {
            let is_later = graph.with_descendants(only(reader));
            let writers = functions().filter(|(index, function)| function.writes.is_none() && !is_later[*index]);
            ripples[reader].parents.extend(writers.map(|(_, function)| function.name.clone()));
            graph = order(pond, &ripples)?;
        }
    }
    let needs_python = graph.with_descendants((0..ripples.len()).map(|index| index >= others.end).collect());
    let first: Vec<_> =
        others.clone().filter(|&index| !needs_python[index]).map(|index| ripples[index].name.clone()).collect();
    for (index, _) in functions().filter(|(_, function)| function.reads.is_none()) {
        ripples[index].parents.extend(first.iter().cloned());
    }

    let graph = order(pond, &ripples)?;
    for (index, function) in functions() {
        ripples[index].body = with_body(function, unordered(&graph, &ripples, only(index))).body;
    }
    Ok(ripples)
}

/// The Ripple that calls `function`, and tells it which Ripples are `unordered`.
fn with_body(function: &PythonRipple, unordered: Vec<String>) -> Ripple {
    let call = function.call.clone();
    Ripple::new(&function.name, move |pond| call(pond, unordered.clone()))
}

/// The names of the Ripples that come neither before nor after the `marked` one.
fn unordered(graph: &Graph, ripples: &[Ripple], marked: Vec<bool>) -> Vec<String> {
    let ordered = graph.with_ancestors(marked.clone()).into_iter().zip(graph.with_descendants(marked));
    let free = ripples.iter().zip(ordered).filter(|(_, (is_before, is_after))| !is_before && !is_after);
    free.map(|(ripple, _)| ripple.name.clone()).collect()
}
