//! One run of a Pond's Ripples. Production, local runs, `explain` and `verify` all come through here.

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use ripple_engine::{
    Begin, Catchment, Error, ErrorKind, Pond, Purpose, Report, Result,
    internal::{BeginExt, PondExt},
};

use super::{Definition, Ripple, ripple::RippleBody, steps};
use crate::{
    intake::{self, Load},
    manifest::{RippleWork, with_keys_for_flags},
    names::same,
    observer::SharedObserver,
    write::Mode,
};

/// Ripples share the engine's threads and memory, so more at once would only wait for each other.
const MAX_CONCURRENT_RIPPLES: usize = 4;

/// Where a Duckstring project keeps its Ripples.
const PYTHON_RIPPLES: &str = "src/pond.py";

/// Runs a Pond's Ripples with some settings.
#[derive(Clone)]
pub struct Runner {
    /// The Ripples to run; all of them if empty.
    pub only: Vec<String>,
    pub ivm: bool,
    pub thresholds: bool,
    pub require_incremental: bool,
    /// The run's clock, if it is not the Catchment's.
    pub now: Option<chrono::DateTime<chrono::Utc>>,
    pub purpose: Purpose,
    /// Where the Sources are, if not beside the Pond.
    pub sources: Option<Catchment>,
    pub observer: SharedObserver,
}

impl Runner {
    /// The settings of an ordinary incremental run of every Ripple.
    pub fn new(observer: SharedObserver) -> Self {
        Self {
            only: Vec::new(),
            ivm: true,
            thresholds: true,
            require_incremental: false,
            now: None,
            purpose: Purpose::Write,
            sources: None,
            observer,
        }
    }

    /// Runs the Ripples and commits, starting again if another writer commits first.
    pub async fn execute(&self, definition: &Definition, catchment: &Catchment) -> Result<Report> {
        self.check_python(definition)?;
        let work = |pond: Pond| async move {
            // A function may write tables that it does not declare, and need not write them in every run.
            let functions = definition.ripples.iter().filter(|ripple| matches!(ripple.body, RippleBody::Function(_)));
            let tables: Vec<_> = definition.ripples.iter().flat_map(|ripple| &ripple.writes).collect();
            pond.retire_other_tables(tables, functions.map(|ripple| &ripple.name).collect::<Vec<_>>());
            self.run_ripples(definition, &pond).await
        };
        let mut report = self.begin(definition, catchment).run(work).await?;
        // The engine lists tables as they finish, which differs from run to run.
        let order: Vec<_> =
            definition.graph.order().iter().flat_map(|&index| &definition.ripples[index].writes).collect();
        report
            .tables
            .sort_by_cached_key(|table| order.iter().position(|name| same(name, &table.table)).unwrap_or(usize::MAX));
        Ok(report)
    }

    /// Fails or warns if the Pond has Ripples in Python. They are not run, and that must not look like success.
    fn check_python(&self, definition: &Definition) -> Result<()> {
        let file = definition.dir.join(PYTHON_RIPPLES);
        if !file.exists() {
            return Ok(());
        }
        let cause = format!("the Ripples in {} are Python, which ripple-run does not run", file.display());
        if definition.ripples.is_empty() {
            return Err(Error::new(ErrorKind::Build, format!("{cause}; write them in pond.toml or in Rust")));
        }
        self.observer.warn(&format!("{cause}; remove that file once they are all in pond.toml or in Rust"));
        Ok(())
    }

    /// Prepares the engine's run with these settings.
    pub fn begin(&self, definition: &Definition, catchment: &Catchment) -> Begin {
        let begin = definition
            .with_functions(catchment)
            .begin(&definition.name)
            .sources(&definition.sources)
            .purpose(self.purpose);
        let begin = begin.ivm(self.ivm).thresholds(self.thresholds).require_incremental(self.require_incremental);
        let begin = self.now.into_iter().fold(begin, Begin::now);
        match &self.sources {
            Some(sources) => begin.read_sources_from(sources),
            None => begin,
        }
    }

    /// Starts each Ripple once its parents are done. The first failure drops the rest.
    pub async fn run_ripples(&self, definition: &Definition, pond: &Pond) -> Result<()> {
        let Definition { graph, ripples, .. } = definition;
        let selected = definition.select(&self.only);
        let mut waiting = graph.order().to_vec();
        let mut done = vec![false; ripples.len()];
        let mut running = FuturesUnordered::new();
        loop {
            let is_ready = |index: &mut usize| graph.parents(*index).iter().all(|&parent| done[parent]);
            for index in waiting.extract_if(.., is_ready).take(MAX_CONCURRENT_RIPPLES - running.len()) {
                let ripple = &ripples[index];
                let is_selected = selected[index];
                let work =
                    async move { if is_selected { self.ripple(definition, ripple, pond).await } else { Ok(()) } };
                running.push(work.map(move |result| result.map(|()| index)).boxed());
            }
            let Some(finished) = running.next().await else { return Ok(()) };
            done[finished?] = true;
        }
    }

    /// Runs one Ripple.
    async fn ripple(&self, definition: &Definition, ripple: &Ripple, pond: &Pond) -> Result<()> {
        let pond = pond.ripple(&ripple.name);
        self.observer.start(&format!("running {}.{}", definition.name, ripple.name), None);
        let result = match &ripple.body {
            RippleBody::Function(function) => function.call(pond).await,
            RippleBody::Manifest(work) => match &**work {
                RippleWork::Steps(chain) => steps::run(&pond, chain).await,
                RippleWork::Query { query, p, terminal } => {
                    let builder = p.iter().fold(pond.query(&query.text), |builder, &p| builder.p(p));
                    terminal.finish(builder).await.map(drop).map_err(|error| query.locate(&error))
                }
                RippleWork::Load(files)
                    if self.purpose == Purpose::Verify && pond.table_info(&files.table).await?.is_some() =>
                {
                    pond.keep(&files.table);
                    Ok(())
                }
                RippleWork::Load(files) => self.load(definition, files, &pond).await.map_err(with_keys_for_flags),
            },
        };
        result.map_err(|error| error.context(format!("Ripple `{}.{}`", definition.name, ripple.name)))
    }

    /// Runs a `load` Ripple or a `[static]` table.
    async fn load(&self, definition: &Definition, files: &Load, pond: &Pond) -> Result<()> {
        if matches!(files.mode, Mode::Merge | Mode::Overwrite) {
            pond.check_replaceable(&files.table)?;
        }
        intake::run(pond, files, &definition.dir, &self.observer).await
    }
}
