//! A project's Delta tables: those that its Ripples follow, and those that it publishes.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use ripple_connectors::delta::{DeltaTarget, DeltaVersion};
use ripple_engine::{
    Catchment, Compacted, Error, ErrorKind, Pond, Published, Purpose, Report, Result, internal::PondExt,
};

use super::{Definition, Ripple, Runner, ripple::RippleBody};
use crate::{
    credentials::hide_in_run_error,
    manifest::{DeltaEntry, RippleWork},
    names::{TableRef, same},
    write::with_table_options,
};

/// The note that says where each of a Pond's tables is published. It is for `compact`, which has no definition.
const TARGETS_NOTE: &str = "_ripple/publish_delta";

/// Runs a `delta` Ripple.
pub(super) async fn load(pond: &Pond, DeltaEntry { table, source, options }: &DeltaEntry) -> Result<()> {
    // The Ripple was a view before it was edited.
    if pond.table_info(table).await?.is_some_and(|table| table.view.is_some()) {
        pond.drop_table(table).await?;
    }
    pond.check_replaceable(table)?;
    source.load_with(pond, table, |write| with_table_options(write, options)).await.map(drop)
}

/// The latest version of each Delta table that the Pond follows. It is `None` where a run would fail to find it.
pub async fn source_versions(definition: &Definition) -> Vec<Option<DeltaVersion>> {
    let mut versions = Vec::new();
    for ripple in &definition.ripples {
        if let RippleBody::Manifest(work) = &ripple.body
            && let RippleWork::Delta(entry) = &**work
        {
            versions.push(entry.source.latest_version().await.ok());
        }
    }
    versions
}

/// Each table that the Pond publishes, with its Delta table.
fn targets(definition: &Definition) -> Vec<(&String, &DeltaTarget)> {
    fn of_ripple(ripple: &Ripple) -> Option<(&String, &DeltaTarget)> {
        let table = ripple.writes.iter().find(|table| same(table, &ripple.name)).or(ripple.writes.last());
        table.zip(ripple.publish.as_ref())
    }
    definition.ripples.iter().filter_map(of_ripple).collect()
}

/// Stores with the run where its tables are published.
pub(super) fn note_targets(definition: &Definition, pond: &Pond) -> Result<()> {
    let full_location = |target: &DeltaTarget| {
        let text = target.location().to_str()?;
        // A URL that holds credentials is refused, and must not be stored either.
        match text.contains("://") {
            true => Some(text.to_owned()).filter(|url| !url.contains('@')),
            false => std::path::absolute(text).ok()?.into_os_string().into_string().ok(),
        }
    };
    let locations: BTreeMap<_, _> =
        targets(definition).into_iter().filter_map(|(table, target)| Some((table, full_location(target)?))).collect();
    if locations.is_empty() && pond.note(TARGETS_NOTE).is_none() {
        return Ok(());
    }
    pond.set_note(TARGETS_NOTE, serde_json::json!(locations).to_string())
}

/// Deletes the versions older than `grace` from the Delta tables that a compacted Pond publishes, and counts their files.
pub async fn vacuum(catchment: &Catchment, compacted: &mut Compacted, grace: Duration) -> Vec<Error> {
    let note = match catchment.begin(&compacted.pond).purpose(Purpose::Explain).await {
        Ok(pond) => pond.note(TARGETS_NOTE),
        Err(error) => return vec![error],
    };
    let locations: BTreeMap<String, PathBuf> =
        note.and_then(|note| serde_json::from_str(&note).ok()).unwrap_or_default();
    let mut errors = Vec::new();
    for (table, location) in locations {
        let reference = TableRef::new(&compacted.pond, &table).to_string();
        match DeltaTarget::new(location).vacuum(catchment, &reference, grace).await {
            Ok(deleted) => {
                compacted.deleted_files += deleted.files;
                compacted.deleted_bytes += deleted.bytes;
            }
            // The location holds nothing that this table published. `run` reports that.
            Err(error) if error.kind() == ErrorKind::Build => {}
            Err(error) => errors.push(error),
        }
    }
    errors
}

impl Runner {
    /// Publishes the Pond's tables after its run has committed, and adds that to `report`. One failure does not stop the
    /// others. A run that explains only checks the locations, and one that verifies compares their rows.
    ///
    /// This is apart from the run itself, so that local runs and tests cannot publish.
    pub async fn publish(&self, definition: &Definition, catchment: &Catchment, report: &mut Report) -> Vec<Error> {
        let mut errors = Vec::new();
        for (table, target) in targets(definition) {
            let reference = TableRef::new(&definition.name, table).to_string();
            match self.publish_table(catchment, &reference, target).await {
                Ok(published) => report.published.extend(published),
                Err(error) if self.purpose == Purpose::Write => errors.push(
                    hide_in_run_error(error)
                        .context(format_args!("the run has committed, but `{reference}` is not published")),
                ),
                Err(error) => errors.push(hide_in_run_error(error)),
            }
        }
        errors
    }

    /// Does to `target` what the run's purpose asks for. A table that has not been built is left out.
    async fn publish_table(
        &self,
        catchment: &Catchment,
        reference: &str,
        target: &DeltaTarget,
    ) -> Result<Option<Published>> {
        let published = match self.purpose {
            Purpose::Explain => target.check(catchment, reference).await,
            _ if catchment.table_info(reference).await?.is_none() => return Ok(None),
            Purpose::Write => {
                self.observer.start(&format!("publishing {reference}"), None);
                target.clone().ivm(self.ivm).publish(catchment, reference).await
            }
            _ => target.verify(catchment, reference).await,
        };
        published.map(Some)
    }
}
