//! The names of the files that runs write: `{version}-{writer}-{number}`, and an extension.

/// The name, without its extension, of the file with this `number` that `writer` writes for `version`.
pub fn stem(version: u64, writer: u64, number: u32) -> String {
    format!("{version}-{writer:016x}-{number}")
}

/// The version and the writer in a file's name, or `None` if Ripple did not write the file.
pub fn parse(name: &str) -> Option<(u64, u64)> {
    let stem = [".parquet", ".idx", ".job"].iter().find_map(|suffix| name.strip_suffix(suffix))?;
    let [version, writer, number] = stem.split('-').collect::<Vec<_>>()[..] else { return None };
    if writer.len() != 16 || number.parse::<u32>().is_err() {
        return None;
    }
    Some((version.parse().ok()?, u64::from_str_radix(writer, 16).ok()?))
}

/// The version that a file was written for, or `None` if Ripple did not write the file.
pub fn version(name: &str) -> Option<u64> {
    parse(name).map(|(version, _)| version)
}
