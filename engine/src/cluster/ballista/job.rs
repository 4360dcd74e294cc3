//! The description of a job that the client gives the executors. A plan holds closures and cannot be serialised, so the
//! client sends the definition and each executor plans it again.

use ripple_planner::{
    catalog::View,
    circuit::{self, Circuit, Lowered},
    recipe::{Recipe, TableRef, Terminal},
};
use ripple_storage::{Needs, SentTable, Stores, TableView, names};
use serde::{Deserialize, Serialize};

use super::stages::{Stage, cut};
use crate::{
    Error, ErrorKind, Result,
    cluster::BuildRequest,
    source::{BoundPlan, Extras, Reading, Source},
};

const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// Why a build over a custom object store cannot run on a cluster.
pub const NO_ADDRESS: &str = "executors cannot open an object store that this program made";

/// The part of [`Instructions`] that every release can read, to detect a mismatch of releases.
#[derive(Deserialize)]
struct Header {
    release: String,
}

/// Everything that an executor needs to plan a job again.
#[derive(Serialize, Deserialize)]
struct Instructions {
    release: String,
    recipe: Recipe,
    terminal: Terminal,
    /// Each source table, with what the plan reads of it.
    sources: Vec<(SentTable, Reading)>,
    views: Vec<View>,
    /// The fingerprint of the client's circuit.
    circuit: String,
    keeps_state: bool,
    table: SentTable,
    needs: Needs,
}

/// Serialises the instructions for `request`. The error says why they cannot be sent.
pub fn describe(request: &BuildRequest) -> Result<Vec<u8>, String> {
    let send = |view: &TableView| SentTable::of(view).ok_or(NO_ADDRESS);
    let sources = request.bound.sources.values().map(|source| Ok((send(&source.view)?, source.reading)));
    let instructions = Instructions {
        release: RELEASE.to_owned(),
        recipe: request.recipe.clone(),
        terminal: request.terminal.clone(),
        sources: sources.collect::<Result<_, &str>>()?,
        views: request.bound.views.values().cloned().collect(),
        circuit: request.circuit.fingerprint.clone(),
        keeps_state: request.keeps_state,
        table: send(request.table)?,
        needs: request.needs,
    };
    serde_json::to_vec(&instructions).map_err(|why| why.to_string())
}

/// Splits `circuit` into stages. The inner error says why it cannot run on a cluster.
pub fn stages(bound: &BoundPlan, circuit: &Circuit) -> Result<Result<Vec<Stage>, String>> {
    Ok(cut(circuit, &bound.sources_in_order()?.iter().map(|source| source.size()).collect::<Vec<_>>()))
}

/// A [`BuildRequest`] after an executor has planned it again.
pub struct Job {
    pub bound: BoundPlan,
    pub circuit: Circuit,
    pub stages: Vec<Stage>,
    pub keeps_state: bool,
    pub table: TableView,
    pub needs: Needs,
}

impl Job {
    /// Plans the job from its serialised `instructions`, and checks that the circuit is the same as the client's.
    pub fn read(instructions: &[u8], stores: &dyn Stores) -> Result<Self> {
        let unreadable = |error| Error::new(ErrorKind::Storage, format!("an executor cannot read its job: {error}"));
        let Header { release } = serde_json::from_slice(instructions).map_err(unreadable)?;
        let mismatch = || {
            let versions = format!("an executor (Ripple {RELEASE}) and this client ({release}) plan differently");
            Error::new(ErrorKind::Storage, format!("{versions}; run the very same build on every machine"))
        };
        if release != RELEASE {
            return Err(mismatch());
        }
        let Instructions { recipe, terminal, sources, views, circuit: fingerprint, keeps_state, table, needs, .. } =
            serde_json::from_slice(instructions).map_err(unreadable)?;
        let table = table.open(stores)?;
        let sources = sources.iter().map(|(sent, reading)| Ok(Source::new(sent.open(stores)?, *reading)));
        let sources: Vec<Source> = sources.collect::<Result<_>>()?;
        let find = |reference: TableRef| {
            let wanted = reference.qualified(table.folder().pond()).to_string();
            sources.iter().find(|source| names::same(&source.name(), &wanted)).cloned().ok_or_else(mismatch)
        };
        let find_view = |reference: TableRef| {
            let wanted = reference.qualified(table.folder().pond()).to_string();
            Ok(views.iter().find(|view| names::same(&view.full_name(), &wanted)).cloned())
        };
        let bound = BoundPlan::new(&recipe, &terminal, Extras::default(), &find, &find_view)?;
        match circuit::lower(&bound.plan)? {
            Lowered::Circuit(circuit) if circuit.fingerprint == fingerprint => {
                let stages = stages(&bound, &circuit)?.map_err(|_| mismatch())?;
                Ok(Self { bound, circuit, stages, keeps_state, table, needs })
            }
            _ => Err(mismatch()),
        }
    }
}
