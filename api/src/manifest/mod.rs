//! Reads `pond.toml`. Every fault in it is a `build` error that shows its line.

mod checks;
mod delta;
mod document;
mod local;
mod location;
mod options;
mod postgres;
mod ripples;
mod steps;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ripple_engine::{Error, ErrorKind, Result, internal::join_errors};

use self::document::{Entry, Section};
pub use self::{
    checks::CheckEntry,
    delta::DeltaEntry,
    document::alternatives,
    local::{PuddleEntry, PuddleOrigin, TestEntry},
    location::{DefinitionText, Location},
    options::with_keys_for_flags,
    ripples::{Description, RippleEntry, RippleWork},
    steps::{BuilderStep, StepChain},
};

pub const FILE_NAME: &str = "pond.toml";

/// Keys of `[pond]` that only Duckstring's server uses.
const IGNORED_POND_KEYS: &[&str] = &["type", "immediate_retries", "source_retries", "description"];

/// What `pond.toml` says.
#[derive(Debug, Default)]
pub struct Manifest {
    pub name: String,
    pub sources: Vec<String>,
    /// The `[ripples]` and the `[static]` tables.
    pub ripples: Vec<RippleEntry>,
    /// The `[checks]`, and the short forms on the Ripples.
    pub checks: Vec<CheckEntry>,
    pub puddles: Vec<PuddleEntry>,
    pub tests: Vec<TestEntry>,
    /// The folder of a dbt project.
    pub dbt_project: Option<PathBuf>,
}

impl Manifest {
    /// Reads the manifest in `dir`, and the SQL files that it names.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        if !path.exists() {
            let place = if dir.as_os_str().is_empty() { "this folder".into() } else { dir.display().to_string() };
            let advice = "name the folder of a Pond, or start one with `ripple-run pond init`";
            return Err(Error::new(ErrorKind::Build, format!("there is no {FILE_NAME} in {place}; {advice}")));
        }
        Self::parse(&DefinitionText::read(&path)?, dir)
    }

    /// Reads the text of a manifest whose paths start from `dir`.
    fn parse(source: &Arc<DefinitionText>, dir: &Path) -> Result<Self> {
        document::parse(source, |top| {
            top.allow(FILE_NAME, &[&["pond", "sources", "static", "ripples", "checks", "puddles", "tests", "serve"]])?;
            let missing = || top.location.error(format!("{FILE_NAME} needs a [pond] table with the Pond's `name`"));
            let pond = top.get("pond").ok_or_else(missing)?.section()?;
            pond.allow("[pond]", &[&["name", "version", "dbt_project"], IGNORED_POND_KEYS])?;
            let name = pond.required("[pond]", "name")?;
            let location = name.location();
            let name = name.text()?;
            ripple_engine::internal::check_name("Pond", &name).map_err(|error| location.show(&error))?;
            pond.optional("version", check_version)?;

            let mut errors = Vec::new();
            let mut ripples = each(&top, "static", &mut errors, RippleEntry::parse_static);
            ripples.extend(each(&top, "ripples", &mut errors, |entry| RippleEntry::parse(entry, &name, dir)));
            let mut checks: Vec<_> = ripples.iter().flat_map(|ripple| ripple.checks.clone()).collect();
            checks.extend(each(&top, "checks", &mut errors, |entry| CheckEntry::parse(entry, dir)));
            let manifest = Self {
                sources: each(&top, "sources", &mut errors, source_name),
                puddles: each(&top, "puddles", &mut errors, |entry| PuddleEntry::parse(entry, dir)),
                tests: each(&top, "tests", &mut errors, |entry| TestEntry::parse(entry, dir)),
                dbt_project: pond.optional("dbt_project", |entry| dbt_project(entry, dir))?,
                ripples,
                checks,
                name,
            };
            join_errors(errors).map_or(Ok(manifest), Err)
        })
    }
}

/// The entries of the table `key`, each as `read` takes it. The faults go to `errors`, so that all are shown at once.
fn each<T>(top: &Section<'_>, key: &str, errors: &mut Vec<Error>, read: impl Fn(Entry<'_>) -> Result<T>) -> Vec<T> {
    let section = top.optional(key, Entry::section).map_err(|error| errors.push(error)).ok().flatten();
    let entries = section.into_iter().flat_map(|section| section.entries);
    entries.filter_map(|entry| read(entry).map_err(|error| errors.push(error)).ok()).collect()
}

/// Reads `dbt_project`, whose path starts from `dir`.
fn dbt_project(entry: Entry<'_>, dir: &Path) -> Result<PathBuf> {
    let project = Path::new(".").join(dir).join(entry.text()?).components().collect::<PathBuf>();
    if project.join("dbt_project.yml").exists() {
        return Ok(project);
    }
    Err(entry.location().error(format!("there is no dbt_project.yml in {}; name its folder", project.display())))
}

/// Checks an entry of `[sources]`, and returns the Pond's name.
fn source_name(entry: Entry<'_>) -> Result<String> {
    ripple_engine::internal::check_name("Pond", entry.key()).map_err(|error| entry.key_location().show(&error))?;
    check_version(entry).map(|()| entry.key().to_owned())
}

/// Checks that the value is a version: `1.2.3`, with any suffix after `-` or `+`, and an optional `?`.
fn check_version(entry: Entry<'_>) -> Result<()> {
    let text = entry.text()?;
    let core = text.strip_suffix('?').unwrap_or(&text).split(['-', '+']).next().unwrap_or_default();
    if core.split('.').count() == 3 && core.split('.').all(|part| part.parse::<u64>().is_ok()) {
        return Ok(());
    }
    // The message does not repeat the value. Any key is allowed under [sources], so it may be a misplaced secret.
    Err(entry
        .location()
        .error(format!("the value of `{}` is not a version; write three numbers, as in \"1.0.0\"", entry.key())))
}
