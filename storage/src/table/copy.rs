//! Brings back a table that is only in an earlier manifest.
//!
//! Its files are copied. They cannot simply be listed again, because garbage collection may delete a file as soon as
//! one version has stopped listing it.

use std::io::ErrorKind;

use super::TableView;
use crate::{
    Env, Error, Result, Staging,
    manifest::{DataFile, Table},
};

/// How many bytes are copied at a time.
const COPY_BYTES: u64 = 8 << 20;

impl TableView {
    /// Whether all of its data files still exist.
    pub fn has_files(&self) -> Result<bool> {
        for file in self.table.files() {
            match self.folder.store().stat(&self.folder.path(&file.path)) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
                found => found.map_err(|error| Error::io("read", &self.folder.locate(&file.path), error))?,
            };
        }
        Ok(true)
    }

    /// The same rows and history in new files, as the table `name`. It has no key index.
    pub fn copied(&self, env: &Env, staging: &Staging, name: &str) -> Result<Self> {
        let mut table = Table { key_index: None, ..Table::clone(&self.table) };
        let files = table.base.iter_mut().chain(table.log.iter_mut().flat_map(|segment| &mut segment.files));
        env.parallel(files.collect(), |file| self.copy_file(env, staging, name, file))?;
        let copy = Self::new(self.folder.clone(), name, table.into());
        copy.check_files(env)?;
        Ok(copy)
    }

    /// Copies `file` to the folder of `table`, and sets its path to that of the copy.
    fn copy_file(&self, env: &Env, staging: &Staging, table: &str, file: &mut DataFile) -> Result<()> {
        let path = staging.data_name(table);
        let unreadable = |error| Error::io("read", &self.folder.locate(&file.path), error);
        let unwritable = |error| Error::io("write", &self.folder.locate(&path), error);
        let original = self.folder.open(&file.path).map_err(unreadable)?;
        let mut copy = staging.create(&path)?;
        for offset in (0..file.bytes).step_by(COPY_BYTES as usize) {
            let bytes = original.read(offset, COPY_BYTES.min(file.bytes - offset) as usize).map_err(unreadable)?;
            env.count_read(bytes.len());
            copy.write_all(&bytes).map_err(unwritable)?;
        }
        copy.finish().map_err(unwritable)?;
        file.path = path;
        Ok(())
    }
}
