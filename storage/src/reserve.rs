//! Disk space that a Pond sets aside. Freeing space takes a commit, and a commit needs room for its manifest.

use std::io::{self, ErrorKind};

use crate::store::Folder;

const RESERVE: &str = "RESERVE";
/// Room for the last block of a manifest, and for its folder to grow.
const SLACK_BYTES: usize = 8 << 10;

pub(crate) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Sets aside room for two manifests of `manifest_bytes`, as far as the disk has it.
pub(crate) fn refill(folder: &Folder, manifest_bytes: usize) {
    let path = folder.path(RESERVE);
    let wanted = (2 * manifest_bytes + SLACK_BYTES).next_power_of_two();
    if folder.is_remote() || folder.store().stat(&path).is_ok_and(|found| found.bytes >= wanted as u64) {
        return;
    }
    // A file system that compresses would set nothing aside for zeros.
    let mut bytes = vec![0; wanted];
    rand::fill(&mut bytes[..]);
    let _ = folder.store().overwrite(&path, &bytes);
}

pub(crate) fn release(folder: &Folder) -> io::Result<()> {
    folder.store().delete(&folder.path(RESERVE))
}
