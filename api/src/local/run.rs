//! Runs a Pond against its Puddles, and opens the results for queries.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ripple_engine::{Catchment, Error, ErrorKind, Report, Result, TableInfo, internal::PondExt};

use super::{LocalContext, ScratchCatchment, bare_file, outputs_folder, puddles_root, writers};
use crate::{
    input::{InputFile, TargetTable, observed_rows, open_input},
    names::{TableRef, own_table, same, tables_behind},
    output::{self, OutputFormat, write_error},
    project::{Definition, Runner},
};

/// Runs the Ripples that `only` names, or all of them, and saves each table as `puddles/out/{table}.parquet`.
pub async fn run(definition: &Definition, local: &LocalContext, only: &[String]) -> Result<Report> {
    let puddles = local.open(&puddles_root(definition)).await?;
    check_puddles(definition, &puddles, only).await?;
    let scratch = scratch_with_self_puddles(definition, local, &puddles).await?;
    let selected = definition.ripples.iter().zip(definition.select(only));
    let skipped: Vec<_> = selected.filter(|(_, runs)| !runs).map(|(ripple, _)| ripple).collect();
    let writers = writers::read(definition);
    let undeclared = writers.iter().filter(|(_, writer)| skipped.iter().any(|ripple| same(&ripple.name, writer)));
    let declared = skipped.iter().flat_map(|ripple| &ripple.writes);
    let left_out: Vec<_> = declared.chain(undeclared.map(|(table, _)| table)).collect();
    // A Ripple that does not run is replaced by its result from the last local run.
    let pond = scratch.catchment.begin(&definition.name).await?;
    for (table, file) in outputs(definition).into_iter().filter(|(table, _)| left_out.contains(&table)) {
        let input =
            open_input(vec![InputFile::new(&file)?], &Default::default(), TargetTable::default(), &local.observer)
                .await?;
        pond.write_table(&table, observed_rows(&input, &table, &local.observer)).replace_schema(true).await?;
    }
    pond.commit().await?;
    check_stand_ins(definition, &scratch.catchment, only, &left_out).await?;

    let run = Runner { only: only.to_vec(), sources: Some(puddles.clone()), ..Runner::new(local.observer.clone()) };
    let report = match run.execute(definition, &scratch.catchment).await {
        Ok(report) => report,
        Err(error) => return Err(explain_missing(definition, &puddles, error).await),
    };

    let folder = outputs_folder(definition);
    let tables = scratch.catchment.tables(&definition.name).await?;
    fs::create_dir_all(&folder).map_err(|error| write_error(&folder, &error))?;
    writers::save(definition, &tables)?;
    // A view may read the Puddles, which only a run can reach.
    let reader = run.begin(definition, &scratch.catchment).await?;
    for table in &tables {
        let rows = reader.read_table(&table.name).await?;
        output::save(rows, &folder.join(format!("{}.parquet", table.name)), OutputFormat::Parquet.into()).await?;
    }
    for (_, stale) in outputs(definition).iter().filter(|(name, _)| !tables.iter().any(|table| table.name == *name)) {
        fs::remove_file(stale).map_err(|error| write_error(stale, &error))?;
    }
    Ok(report)
}

/// The Puddles that give the earlier state of the Pond's own tables. One for a table that follows PostgreSQL is not among
/// them: it stands in for the server.
pub(super) async fn self_puddles(definition: &Definition, puddles: &Catchment) -> Result<Vec<TableInfo>> {
    let mut tables = puddles.tables(&definition.name).await?;
    tables.retain(|table| !definition.follows(&table.pond, &table.name));
    Ok(tables)
}

/// A scratch Catchment in which the Pond's tables start from its self-Puddles.
pub(super) async fn scratch_with_self_puddles(
    definition: &Definition,
    local: &LocalContext,
    puddles: &Catchment,
) -> Result<ScratchCatchment> {
    let scratch = local.scratch().await?;
    let pond = scratch.catchment.begin(&definition.name).await?;
    for table in self_puddles(definition, puddles).await? {
        pond.seed_table(&table.name, puddles.query(TableRef::new(&table.pond, &table.name).select_all()).await?)
            .await?;
    }
    pond.commit().await?;
    Ok(scratch)
}

/// Refuses to start while a table that the Ripples are known to read, or a self-Puddle, is not hydrated.
pub(super) async fn check_puddles(definition: &Definition, puddles: &Catchment, only: &[String]) -> Result<()> {
    let is_own = |table: &&String| own_table(&definition.name, table).is_some();
    let mut needed: Vec<_> = reads(definition, only).filter(|table| !is_own(table)).collect();
    for puddle in &definition.puddles {
        puddle.place(definition)?;
        needed.extend(Some(&puddle.target).filter(|target| is_own(target) && !puddle.is_whole_pond()));
    }
    let selected = definition.ripples.iter().zip(definition.select(only)).filter(|(_, runs)| *runs);
    let followed = selected.filter_map(|(ripple, _)| ripple.postgres_table());
    let followed: Vec<_> = followed.map(|table| TableRef::new(&definition.name, table.name()).to_string()).collect();
    for read in needed.into_iter().chain(&followed) {
        let mut lacking = None;
        for table in Vec::from_iter(tables_behind(read)) {
            lacking = puddles.table_info(table).await?.is_none().then_some(table);
            if lacking.is_none() {
                break;
            }
        }
        lacking.map_or(Ok(()), |table| Err(missing(definition, table)))?;
    }
    Ok(())
}

/// Fails if a Ripple in `only` reads one of the `left_out` tables, and no earlier local run has made that table.
async fn check_stand_ins(
    definition: &Definition,
    tables: &Catchment,
    only: &[String],
    left_out: &[&String],
) -> Result<()> {
    let own = reads(definition, only).filter_map(|table| own_table(&definition.name, table)).flat_map(tables_behind);
    let needed: Vec<_> = own.filter(|table| left_out.iter().any(|name| same(name, table))).collect();
    for table in needed {
        if tables.table_info(&format!("{}.{table}", definition.name)).await?.is_none() {
            let message =
                format!("no local run has made `{table}` yet; run `ripple-run pond run` without --ripple first");
            return Err(Error::new(ErrorKind::Build, message));
        }
    }
    Ok(())
}

/// The tables that the Ripples in `only` are known to read, and in a run of all Ripples those that the checks read.
fn reads<'a>(definition: &'a Definition, only: &[String]) -> impl Iterator<Item = &'a String> + use<'a> {
    let runs_all = only.is_empty();
    let selected = definition.ripples.iter().zip(definition.select(only)).filter(|(_, runs)| *runs);
    let checks = definition.checks.iter().filter(move |_| runs_all).flat_map(|check| &check.reads);
    selected.flat_map(|(ripple, _)| &ripple.reads).chain(checks)
}

/// Turns `error` into advice to hydrate, if it names a Source's table that has no Puddle. What a function reads is
/// not known in advance, so this cannot be checked before the run.
pub(super) async fn explain_missing(definition: &Definition, puddles: &Catchment, error: Error) -> Error {
    let message = error.to_string();
    for name in message.split('`').skip(1).step_by(2) {
        let of_source = TableRef::parse(name).pond.is_some_and(|pond| definition.has_source(pond));
        if of_source && matches!(puddles.table_info(name).await, Ok(None)) {
            return missing(definition, name);
        }
    }
    error
}

/// The error for a table whose Puddle is not defined or not hydrated.
fn missing(definition: &Definition, table: &str) -> Error {
    let message = if definition.puddles.iter().any(|puddle| puddle.covers(table)) {
        format!("the Puddle for `{table}` is not hydrated; run `ripple-run pond hydrate`")
    } else {
        let is_followed =
            own_table(&definition.name, table).is_some_and(|own| definition.follows(&definition.name, own));
        let pk = if is_followed {
            "\n    pk = \"id\"              # a local run reads this in place of PostgreSQL"
        } else {
            ""
        };
        format!(
            "there is no Puddle for `{table}`; define one in src/puddles.py or pond.toml, then run `ripple-run pond hydrate`:\n\n    \
             [puddles.\"{table}\"]\n    path = \"sample.csv\"    # or query = \"SELECT ...\", or catchment = \"ROOT\"{pk}"
        )
    };
    Error::new(ErrorKind::Build, message)
}

/// The tables that the last local run left, with their files.
fn outputs(definition: &Definition) -> Vec<(String, PathBuf)> {
    let entries = outputs_folder(definition).read_dir().into_iter().flatten().flatten();
    let table =
        |entry: fs::DirEntry| Some((entry.file_name().to_str()?.strip_suffix(".parquet")?.to_owned(), entry.path()));
    entries.filter_map(table).collect()
}

/// A Catchment of the Puddles and, in place of any self-Puddles, the last local run's outputs.
pub async fn view(definition: &Definition, local: &LocalContext) -> Result<ScratchCatchment> {
    let scratch = local.scratch().await?;
    let root = scratch.folder.path();
    let mut links = vec![(puddles_root(definition).join("ponds"), root.join("ponds"))];
    links
        .extend(outputs(definition).into_iter().map(|(table, file)| (file, bare_file(root, &definition.name, &table))));
    links.iter().try_for_each(|(from, to)| link(from, to)).map_err(|error| write_error(root, &error))?;
    Ok(scratch)
}

/// Makes the file or folder `from`, if there is one, appear at `to` as well.
fn link(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        return from
            .read_dir()?
            .try_for_each(|entry| entry.and_then(|entry| link(&entry.path(), &to.join(entry.file_name()))));
    }
    if from.exists() {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        // The old file is removed first. It may be a hard link, and a copy onto it would change the original.
        if to.exists() {
            fs::remove_file(to)?;
        }
        fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))?;
    }
    Ok(())
}
