//! A Pond's Ripples and Puddles from `pond.toml` and from code, checked and put in order.

use std::{collections::HashMap, path::PathBuf};

use ripple_engine::{
    Catchment, Error, ErrorKind, Function, Result,
    internal::{check_name, did_you_mean, join_errors},
};

use super::{Project, Puddle, Ripple, checks::ProjectCheck, dbt::DbtProject, graph::Graph, python};
use crate::{
    manifest::{Location, Manifest, TestEntry},
    names::{TableRef, own_table, same, tables_behind},
};

/// A checked project. Names are unique, each table has one writer, every Source that is read is declared, and the
/// Ripples have no cycle.
#[derive(Debug)]
pub struct Definition {
    pub dir: PathBuf,
    pub name: String,
    pub sources: Vec<String>,
    pub ripples: Vec<Ripple>,
    pub graph: Graph,
    pub checks: Vec<ProjectCheck>,
    pub puddles: Vec<Puddle>,
    pub tests: Vec<TestEntry>,
    pub functions: Vec<Function>,
    /// Whether this program can run Python.
    pub runs_python: bool,
    /// The files of its Python code.
    pub python_files: Vec<PathBuf>,
    /// The dbt project whose models are among its Ripples.
    pub dbt: Option<DbtProject>,
}

impl Definition {
    /// Reads the project's `pond.toml`, adds what its code defines, and checks the result.
    pub fn new(project: &Project) -> Result<Self> {
        let Manifest { name, mut sources, mut ripples, mut checks, puddles, tests, dbt_project } = match &project.name {
            Some(name) => check_name("Pond", name).map(|()| Manifest { name: name.clone(), ..Manifest::default() })?,
            None => Manifest::read(&project.dir)?,
        };
        let dbt = dbt_project.map(|dir| DbtProject::new(dir, &name));
        if let Some(compiled) = dbt.as_ref().map(DbtProject::manifest).transpose()? {
            sources.extend(compiled.sources);
            ripples.extend(compiled.ripples);
            checks.extend(compiled.checks);
        }
        sources.extend(project.sources.iter().cloned());
        let ripples = ripples.into_iter().map(Ripple::from_manifest);
        let ripples = overlay(ripples, &project.ripples, |ripple| &ripple.name);
        let code = project.python.as_ref().map(|python| python.code(&project.dir)).transpose()?.unwrap_or_default();
        let ripples = python::add_ripples(&name, ripples, code.ripples)?;
        let coded: Vec<_> = code.puddles.into_iter().map(Puddle::from_python).chain(project.puddles.clone()).collect();
        let puddles = overlay(puddles.into_iter().map(Puddle::from_manifest), &coded, |puddle| &puddle.target);
        let in_code = |name: &str| project.checks.iter().any(|check| check.name() == name);
        let checks = checks.into_iter().filter(|entry| !in_code(entry.check.name())).map(ProjectCheck::from_manifest);
        let checks = checks.chain(project.checks.iter().cloned().map(ProjectCheck::new)).collect::<Result<_>>()?;
        let graph = order(&name, &ripples)?;
        let definition = Self {
            dir: project.dir.clone(),
            functions: [project.functions.clone(), code.functions].concat(),
            runs_python: project.python.is_some(),
            python_files: code.files,
            dbt,
            name,
            sources,
            ripples,
            graph,
            checks,
            puddles,
            tests,
        };
        definition.check_sources()?;
        Ok(definition)
    }

    /// As [`new`](Self::new), for a run that a program makes. Only the command line runs dbt, and the several Ponds
    /// that a dbt project may have.
    pub fn without_dbt(project: &Project) -> Result<Self> {
        let definition = Self::new(project)?;
        if definition.dbt.is_some() {
            let message = format!("Pond `{}` has a `dbt_project`; run it with `ripple-run run`", definition.name);
            return Err(Error::new(ErrorKind::Build, message));
        }
        Ok(definition)
    }

    /// `catchment`, with the Pond's functions added to its own.
    pub fn with_functions(&self, catchment: &Catchment) -> Catchment {
        self.functions.iter().fold(catchment.clone(), |catchment, function| catchment.with_function(function.clone()))
    }

    /// Whether `pond` is a declared Source.
    pub fn has_source(&self, pond: &str) -> bool {
        self.sources.iter().any(|source| same(source, pond))
    }

    /// Whether one of its Ripples writes `pond.table`.
    pub fn writes(&self, pond: &str, table: &str) -> bool {
        same(pond, &self.name) && self.ripples.iter().flat_map(|ripple| &ripple.writes).any(|name| same(name, table))
    }

    /// The number of the Ripple that writes the table `reference`, or the table whose log that is.
    pub fn writer_of(&self, reference: &str) -> Option<usize> {
        let writes = |ripple: &Ripple, table| ripple.writes.iter().any(|name| same(name, table));
        tables_behind(own_table(&self.name, reference)?)
            .find_map(|table| self.ripples.iter().position(|ripple| writes(ripple, table)))
    }

    /// Fails if a Ripple or a check reads a Pond that is not a declared Source.
    fn check_sources(&self) -> Result<()> {
        let undeclared = |reader: String, reads: &[String], location: &Option<Location>| {
            let mut ponds = reads.iter().filter_map(|table| Some((TableRef::parse(table).pond?, table)));
            let (pond, table) = ponds.find(|(pond, _)| !same(pond, &self.name) && !self.has_source(pond))?;
            let nearest = did_you_mean(pond, self.sources.iter().map(String::as_str));
            let message = format!(
                "{reader} reads `{table}`, but `{pond}` is not a declared Source; \
                 add {pond} = \"1.0.0\" to [sources]{nearest}"
            );
            let error = Error::new(ErrorKind::Build, message);
            Some(location.as_ref().map(|location| location.show(&error)).unwrap_or(error))
        };
        let of_ripple =
            |ripple: &Ripple| undeclared(format!("Ripple `{}`", ripple.name), &ripple.reads, &ripple.location);
        let of_check =
            |entry: &ProjectCheck| undeclared(format!("check `{}`", entry.check.name()), &entry.reads, &entry.location);
        let errors = self.ripples.iter().filter_map(of_ripple).chain(self.checks.iter().filter_map(of_check));
        join_errors(errors).map_or(Ok(()), Err)
    }

    /// For each Ripple, whether it runs when `only` names those to run. An empty list names them all.
    pub fn select(&self, only: &[String]) -> Vec<bool> {
        let is_named = |ripple: &Ripple| only.is_empty() || only.iter().any(|name| same(name, &ripple.name));
        self.with_whole_transactions(self.ripples.iter().map(is_named).collect())
    }
}

/// The manifest's entries, except those that code replaces, and then the code's.
fn overlay<T: Clone>(manifest: impl Iterator<Item = T>, code: &[T], name: fn(&T) -> &String) -> Vec<T> {
    let kept = manifest.filter(|entry| !code.iter().any(|other| same(name(entry), name(other))));
    kept.chain(code.iter().cloned()).collect()
}

/// Orders the Ripples by their `parents` and by the tables that they read. It fails on a repeated name or a cycle.
pub(super) fn order(pond: &str, ripples: &[Ripple]) -> Result<Graph> {
    let mut by_name = HashMap::new();
    let mut writers = HashMap::new();
    for (index, ripple) in ripples.iter().enumerate() {
        if by_name.insert(ripple.name.to_lowercase(), index).is_some() {
            return Err(ripple.error(format!("`{}` is defined twice; rename one", ripple.name)));
        }
        for table in &ripple.writes {
            if let Some(other) = writers.insert(table.to_lowercase(), index) {
                let first = &ripples[other].name;
                let second = &ripple.name;
                let message = format!("`{table}` is written twice, by `{first}` and by `{second}`; rename one table");
                return Err(ripple.error(message));
            }
        }
    }
    let parents_of = |(index, ripple): (usize, &Ripple)| {
        let own_tables = ripple.reads.iter().filter_map(|table| own_table(pond, table));
        let writer_of = |read| tables_behind(read).find_map(|table| writers.get(&table.to_lowercase()));
        let implied = own_tables.filter_map(writer_of).filter(|&&writer| writer != index);
        let stated = ripple.parents.iter().map(|parent| {
            by_name.get(&parent.to_lowercase()).copied().ok_or_else(|| {
                let nearest = did_you_mean(parent, ripples.iter().map(|ripple| ripple.name.as_str()));
                ripple.error(format!("the parent `{parent}` of `{}` is not a Ripple{nearest}", ripple.name))
            })
        });
        implied.copied().map(Ok).chain(stated).collect::<Result<Vec<_>>>()
    };
    Graph::new(ripples.iter().enumerate().map(parents_of).collect::<Result<_>>()?).map_err(|cycle| {
        let names: Vec<_> = cycle.iter().map(|&index| ripples[index].name.as_str()).collect();
        ripples[cycle[0]].error(format!("these Ripples wait for each other: {}; break the cycle", names.join(" -> ")))
    })
}
