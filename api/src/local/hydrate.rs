//! Hydration: computes the rows of Puddles, and stores them in the layout of a Catchment.

use std::{fs, path::Path};

use ripple_engine::{Catchment, Error, ErrorKind, Result, Rows};

use super::{LocalContext, bare_file, puddles_root};
use crate::{
    manifest::alternatives,
    output::{self, OutputFormat, write_error},
    project::{
        Definition, Hydration, Puddle,
        python::{PuddleTable, warn_of_skipped_puddles},
    },
    write::{Mode, TableOptions, write_rows},
};

/// Hydrates the Puddles that `only` names, or all of them.
pub async fn hydrate(definition: &Definition, local: &LocalContext, only: &[String]) -> Result<()> {
    warn_of_skipped_puddles(definition, &*local.observer);
    let targets: Vec<_> = definition.puddles.iter().map(|puddle| puddle.target.as_str()).collect();
    if let Some(unknown) = only.iter().find(|name| !definition.puddles.iter().any(|puddle| puddle.covers(name))) {
        let message = format!("no Puddle is defined for `{unknown}`{}", alternatives(unknown, &targets));
        return Err(Error::new(ErrorKind::Build, message));
    }
    let wanted = |puddle: &&Puddle| only.is_empty() || only.iter().any(|name| puddle.covers(name));
    let puddles: Vec<_> = definition.puddles.iter().filter(wanted).collect();
    let root = puddles_root(definition);
    PuddleStore { root: &root, catchment: &local.open(&root).await? }.hydrate(definition, local, &puddles).await
}

/// A Catchment in a local folder that holds Puddles.
pub struct PuddleStore<'a> {
    pub root: &'a Path,
    pub catchment: &'a Catchment,
}

impl PuddleStore<'_> {
    /// Computes and stores each of `puddles`, in order.
    pub async fn hydrate(&self, definition: &Definition, local: &LocalContext, puddles: &[&Puddle]) -> Result<()> {
        let places = puddles.iter().map(|puddle| puddle.place(definition)).collect::<Result<Vec<_>>>()?;
        for (puddle, (pond, _)) in puddles.iter().zip(places) {
            let hydration = Hydration {
                target: puddle.target.clone(),
                dir: definition.dir.clone(),
                puddles: definition.with_functions(self.catchment),
                options: local.options.clone(),
                observer: local.observer.clone(),
            };
            let written = async {
                for PuddleTable { name, mode, pk, rows } in puddle.tables(hydration).await? {
                    // A self-Puddle takes the mode of whatever writes its table.
                    let is_seed = pond == definition.name && !definition.follows(pond, &name);
                    let mode = if is_seed { Mode::Overwrite } else { mode.into() };
                    self.put(pond, &name, mode, &pk, rows).await?;
                }
                Ok(())
            };
            written.await.map_err(|error| puddle.locate(error))?;
        }
        Ok(())
    }

    /// Stores `rows` as the Puddle for `pond.table`, in place of any earlier one.
    pub async fn put(&self, pond: &str, table: &str, mode: Mode, pk: &[String], rows: Rows) -> Result<()> {
        let file = bare_file(self.root, pond, table);
        if mode != Mode::Overwrite && file.exists() {
            fs::remove_file(&file).map_err(|error| write_error(&file, &error))?;
        }
        if !file.exists() && self.catchment.table_info(&format!("{pond}.{table}")).await?.is_some() {
            let run = self.catchment.begin(pond).await?;
            run.drop_table(table).await?;
            run.commit().await?;
        }
        if mode == Mode::Overwrite {
            file.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| write_error(&file, &error))?;
            return output::save(rows, &file, OutputFormat::Parquet.into()).await.map(drop);
        }
        let run = self.catchment.begin(pond).await?;
        write_rows(&run, table, mode, &TableOptions { pk: pk.to_vec(), ..TableOptions::default() }, rows).await?;
        run.commit().await.map(drop)
    }
}
