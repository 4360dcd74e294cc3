//! The `load` command, which takes every file that it is given and keeps no record of them.

use std::path::Path;

use ripple_engine::{
    Error, ErrorKind, Pond, Result, TableInfo,
    internal::loads::{Feed, load_state},
};

use super::{
    Load,
    rows::PendingFile,
    write::{WriteMethod, write},
};
use crate::{
    input::{InputFile, PartialFileRisk, undo_shell_order},
    observer::SharedObserver,
    write::Mode,
};

/// Finds the files of `load`, and waits until they are written. It is separate from [`load_files`] because a run may be
/// tried again, and a pipe can be read only once. `stored` is the table, if it exists.
pub async fn find_files(load: &Load, stored: Option<&TableInfo>) -> Result<Vec<InputFile>> {
    let risk = match load.mode {
        Mode::Merge | Mode::Overwrite if stored.is_some_and(|table| table.rows > 0) => PartialFileRisk::StoredRows,
        // A key that is cut short would match another row, so deletes are as strict as appends.
        Mode::Append | Mode::Delete | Mode::Zset => PartialFileRisk::CutRow,
        _ => PartialFileRisk::LateRows,
    };
    let mut patterns = load.patterns.clone();
    undo_shell_order(&mut patterns);
    InputFile::find(Path::new(""), &patterns, risk).await
}

/// Writes `files` to the table of `load`. If the mode is merge only by default and the table may have been fed by
/// upserts, it fails unless the files have every stored pk.
pub async fn load_files(pond: &Pond, load: &Load, files: &[InputFile], observer: &SharedObserver) -> Result<()> {
    // Ids order the files, and must differ from those of any earlier load.
    let ids = chrono::Utc::now().timestamp_nanos_opt().unwrap_or_default()..;
    let pending_files = files.iter().cloned().zip(ids).map(|(file, id)| PendingFile::whole(file, id)).collect();
    let stored = pond.table_info(&load.table).await?.filter(|table| table.rows > 0);
    let is_doubtful = load.mode == Mode::Merge && !load.is_mode_given && !load_state(pond, &load.table).has_whole_state;
    let Some(stored) = stored.filter(|_| is_doubtful) else {
        let method = match load.mode {
            Mode::Upsert => WriteMethod::Feed(Feed::Upsert { order_by: load.changes.order_by.clone(), files: None }),
            mode => WriteMethod::Plain(mode),
        };
        return write(pond, load, method, pending_files, observer).await.map(drop);
    };

    // The files may be changes or the whole state. If they have every stored pk, both give the same table.
    let name = format!("{}.{}", stored.pond, stored.name);
    let refuse = |lacking: String| {
        let message = format!(
            "`{name}` may have been fed by upserts, and {lacking}; pass --mode upsert to keep the rows that they lack, \
             or --mode merge to remove those"
        );
        Err(Error::new(ErrorKind::Build, message))
    };
    if stored.pk.is_empty() {
        return refuse("these files may not have all of its rows".into());
    }
    let rows_read = write(pond, load, WriteMethod::Plain(Mode::Upsert), pending_files, observer).await?;
    match pond.table_info(&load.table).await?.map_or(0, |table| table.rows.saturating_sub(rows_read)) {
        0 => Ok(()),
        lacking => refuse(format!("these files lack {lacking} of its rows")),
    }
}
