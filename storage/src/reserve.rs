//! Disk space that a Pond sets aside for when the disk is full. Freeing space needs a commit, and a commit needs room
//! for its manifest.

use std::io;

use crate::store::Folder;

/// The file that holds the space.
const RESERVE: &str = "RESERVE";
/// Room for the last block of a manifest, and for its folder to grow.
const SLACK_BYTES: usize = 8 << 10;

/// Sets aside room for two manifests of `manifest_bytes` each, or as much of that as the disk has.
pub(crate) fn refill(folder: &Folder, manifest_bytes: usize) {
    let path = folder.path(RESERVE);
    let wanted = (2 * manifest_bytes + SLACK_BYTES).next_power_of_two();
    if folder.is_remote() || folder.store().stat(&path).is_ok_and(|found| found.bytes >= wanted as u64) {
        return;
    }
    // The bytes are random, because zeros take no space on a file system that compresses.
    let mut bytes = vec![0; wanted];
    rand::fill(&mut bytes[..]);
    let _ = folder.store().overwrite(&path, &bytes);
}

/// Frees the space that was set aside.
pub(crate) fn release(folder: &Folder) -> io::Result<()> {
    folder.store().delete(&folder.path(RESERVE))
}
