//! The `pond init` command, which writes a small example Pond.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use clap::Args;
use ripple_engine::{Error, ErrorKind, Result, internal::check_name};
use serde_json::json;

use crate::{
    cli::{CommandResult, Session},
    manifest::FILE_NAME,
    output::write_error,
};

/// The path and the contents of each file that defines the Pond.
const DEFINITION: &[(&str, &str)] = &[
    (FILE_NAME, include_str!("../../../templates/init/pond.toml")),
    ("sql/category_revenue.sql", include_str!("../../../templates/init/category_revenue.sql")),
];
/// The same for `--python`.
const PYTHON_DEFINITION: &[(&str, &str)] = &[
    (FILE_NAME, include_str!("../../../templates/python/pond.toml")),
    ("src/pond.py", include_str!("../../../templates/python/pond.py")),
    ("src/puddles.py", include_str!("../../../templates/python/puddles.py")),
];
/// The files that both have.
const DATA_FILES: [(&str, &str); 2] = [
    ("data/products.csv", include_str!("../../../templates/init/products.csv")),
    ("tests/category_revenue.csv", include_str!("../../../templates/init/category_revenue.csv")),
];
/// The Sources in the template, whose names the Pond cannot take.
const SOURCES: [&str; 2] = ["orders", "catalog"];

/// The arguments of `pond init`.
#[derive(Args)]
#[command(after_help = "Example:\n  ripple-run pond init sales && cd sales && ripple-run pond test")]
pub struct Init {
    /// The folder to write to [default: this one]
    dir: Option<PathBuf>,
    /// The Pond's name [default: the folder's]
    #[arg(long)]
    name: Option<String>,
    /// Write its Ripples and Puddles in Python
    #[arg(long)]
    python: bool,
}

impl Init {
    pub fn run(self, session: &Session) -> CommandResult {
        let dir = self.dir.unwrap_or_default();
        let name = self.name.unwrap_or_else(|| name_of(&dir));
        check_name("Pond", &name).map_err(|error| Error::new(error.kind(), format!("{error}; pass --name")))?;
        let clash = SOURCES.iter().find(|source| name.eq_ignore_ascii_case(source));
        let renamed = |text: &str| clash.map_or_else(|| text.to_owned(), |source| text.replace(source, "upstream"));
        let templates = if self.python { PYTHON_DEFINITION } else { DEFINITION };
        let texts: Vec<_> = templates.iter().map(|(_, text)| renamed(text).replace("{name}", &name)).collect();

        let mut files: Vec<_> = templates.iter().zip(&texts).map(|((path, _), text)| (*path, text.as_str())).collect();
        files.extend(DATA_FILES);
        if !dir.join(".gitignore").exists() {
            files.push((".gitignore", "/catchment\n/puddles\n"));
        }
        scaffold(&dir, &files)?;
        if self.python && session.python.is_none() {
            session.console.note("only the ripple-run of Ripple's Python wheel can run this Pond");
        }
        let paths: Vec<_> = files.iter().map(|(path, _)| dir.join(path).display().to_string()).collect();
        let enter = if dir.as_os_str().is_empty() { String::new() } else { format!("cd {}\n  ", shell_word(&dir)) };
        let next = "ripple-run pond test\n  ripple-run pond hydrate\n  ripple-run pond run\n  ripple-run puddle show category_revenue";
        let text = || format!("Started the Pond `{name}`:\n  {}\n\nNext:\n  {enter}{next}", paths.join("\n  "));
        session.print_result(json!({ "pond": name, "files": paths }), text)
    }
}

/// Makes a valid name for a Pond from the name of its folder.
fn name_of(dir: &Path) -> String {
    let full = std::path::absolute(Path::new(".").join(dir)).unwrap_or_default();
    let folder = full.file_name().unwrap_or_default().to_string_lossy();
    let words: Vec<_> = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("_").to_lowercase();
    if name.starts_with(char::is_alphabetic) { name } else { format!("pond{name}") }
}

/// Writes new files under `dir`. If any of them exists, none is written.
pub fn scaffold(dir: &Path, files: &[(&str, &str)]) -> Result<()> {
    if let Some(taken) = files.iter().map(|(path, _)| dir.join(path)).find(|path| path.exists()) {
        return Err(Error::new(ErrorKind::Build, format!("{} exists already; choose another folder", taken.display())));
    }
    files.iter().try_for_each(|(path, contents)| {
        let path = dir.join(path);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(&path));
        written.and_then(|mut file| file.write_all(contents.as_bytes())).map_err(|error| write_error(&path, &error))
    })
}

/// `path` as one word of a shell command.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-:".contains(c));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
