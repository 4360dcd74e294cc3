//! One run of a `load` Ripple or a `[static]` table.

use std::path::Path;

use ripple_engine::{
    Error, ErrorKind, Pond, Result,
    internal::{PondExt, blocking, loads::forget_file_rows},
};

use super::{
    Load,
    plan::{LoadPlan, LoadPlanner},
    record::FileRecord,
    scan::scan,
    write::{reader_target, write},
};
use crate::{observer::SharedObserver, write::Mode};

/// Brings the table of `load` up to date with its files, whose patterns start from the folder `dir`.
pub async fn run(pond: &Pond, load: &Load, dir: &Path, observer: &SharedObserver) -> Result<()> {
    let table = &load.table;
    let stored = pond.table_info(table).await?;
    let before = match &stored {
        Some(stored) => FileRecord::read(pond, stored, dir).await?,
        None => FileRecord::default(),
    };
    let record = under_mode(load, &before)?;
    if before.keeps_file_rows && !record.keeps_file_rows {
        forget_file_rows(pond, table);
    }

    let target = reader_target(pond, load, stored.as_ref());
    let plan = {
        let load = load.clone();
        let dir = dir.to_owned();
        let observer = observer.clone();
        blocking(move || {
            let present = scan(&load, &dir, &record, stored.is_some(), &*observer)?;
            let stored = stored.as_ref();
            LoadPlanner { load: &load, stored, record: &record, target: &target, observer: &observer }.plan(present)
        })
    };
    let LoadPlan { method, pending_files, mut record } = plan.await?;
    match method {
        Some(method) => {
            write(pond, load, method, pending_files, observer).await?;
            record.changed_at = pond.table_info(table).await?.map(|table| table.changed_at);
            if !record.keeps_file_rows {
                forget_file_rows(pond, table);
            }
        }
        None => pond.keep(table),
    }
    if record == before { Ok(()) } else { record.write(pond, table).await }
}

/// The part of `record` that is still valid under the mode that `load` has now.
fn under_mode(load: &Load, record: &FileRecord) -> Result<FileRecord> {
    match (record.mode, load.mode) {
        (Some(before), now) if before == now => Ok(record.clone()),
        (Some(Mode::Upsert), _) if !load.is_mode_given => Err(Error::new(
            ErrorKind::Build,
            format!(
                "`{}` was loaded with write = \"upsert\", so it may hold rows of archived files; put that key back, or \
                 set write = \"merge\" to keep only the rows of the files that are there now",
                load.table
            ),
        )),
        // A table that becomes an append Trickle keeps its rows, so their files stay taken.
        (_, Mode::Append) => Ok(FileRecord { files: record.files.clone(), ..FileRecord::default() }),
        _ => Ok(FileRecord::default()),
    }
}
