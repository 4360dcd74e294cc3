//! A Pond whose Ripples are the models of a dbt project. dbt builds them once, and the Pond folders that its adapter
//! leaves are then run like any others.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
};

use ripple_engine::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use crate::{
    credentials::hide_in_message,
    input::FileStamp,
    manifest::{self, Manifest},
    observer::Observer,
};

/// The Python that this process runs in, if it does. dbt is installed beside it.
pub static PYTHON: OnceLock<PathBuf> = OnceLock::new();

/// The name of the profile's only target.
const TARGET: &str = "pond";
/// The kinds of file that define a dbt project.
const EXTENSIONS: &[&str] = &["sql", "yml", "yaml", "csv", "md", "py"];
/// The folders at the top of a project that define nothing, and may be large.
const SKIPPED: &[&str] = &["target", "logs", "catchment", "puddles", "venv", "env"];
const GET_DBT: &str = "install Ripple's Python package with its extra `dbt`, and use that package's ripple-run";

/// The value of `dbt_project`, in the Pond `pond`.
#[derive(Debug, Clone)]
pub struct DbtProject {
    dir: PathBuf,
    pond: String,
}

impl DbtProject {
    pub(super) fn new(dir: PathBuf, pond: &str) -> Self {
        Self { dir, pond: pond.to_owned() }
    }

    /// Where the adapter leaves its Pond folders.
    pub fn output(&self) -> PathBuf {
        self.dir.join("target").join("ripple").join(TARGET)
    }

    /// The folder of the models in the default schema, which are this Pond's.
    fn own_folder(&self) -> PathBuf {
        self.output().join(self.pond.to_lowercase())
    }

    /// The models and tests that dbt last left for this Pond.
    pub(super) fn manifest(&self) -> Result<Manifest> {
        let folder = self.own_folder();
        if folder.join(manifest::FILE_NAME).exists() { Manifest::read(&folder) } else { Ok(Manifest::default()) }
    }

    /// The folders of the further Ponds that models with a custom schema make.
    pub fn other_folders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.output()).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut folders: Vec<_> = entries
            .filter(|folder| *folder != self.own_folder() && folder.join(manifest::FILE_NAME).exists())
            .collect();
        folders.sort();
        folders
    }

    /// The tables that only dbt can update, such as snapshots, each as `pond.table` in lower case.
    pub fn left_to_dbt(&self) -> Vec<String> {
        let listed = fs::read_to_string(self.output().join(".left-to-dbt")).unwrap_or_default();
        listed.lines().map(str::to_owned).collect()
    }

    /// The files that define the project, each with its stamp.
    pub fn files(&self) -> Vec<(PathBuf, Option<FileStamp>)> {
        let mut files = Vec::new();
        let mut folders = vec![self.dir.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let (path, name) = (entry.path(), entry.file_name());
                let name = name.to_string_lossy();
                if name.starts_with('.') || (folder == self.dir && SKIPPED.contains(&&*name)) {
                    continue;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(path);
                } else if path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known)) {
                    let stamp = FileStamp::of(&path);
                    files.push((path, stamp));
                }
            }
        }
        files.sort_by(|one, other| one.0.cmp(&other.0));
        files
    }

    /// What a build depends on, apart from the Catchment.
    fn inputs(&self) -> Value {
        let named = |(path, stamp): &(PathBuf, _)| {
            json!([path.strip_prefix(&self.dir).unwrap_or(path).to_string_lossy(), stamp])
        };
        json!([env!("CARGO_PKG_VERSION"), self.pond, Vec::from_iter(self.files().iter().map(named))])
    }

    fn record_file(&self) -> PathBuf {
        self.output().join(".inputs.json")
    }

    /// The `inputs` and the `root` of the last build, if it succeeded.
    fn record(&self) -> Value {
        fs::read(self.record_file()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    /// Whether dbt has work to do in the Catchment at `root`.
    pub fn needs_build(&self, root: &Path) -> bool {
        self.record() != json!({ "inputs": self.inputs(), "root": root_name(root) }) || !self.left_to_dbt().is_empty()
    }

    /// Fails unless the Pond folders are those of the project as it is now.
    pub(super) fn check_built(&self) -> Result<()> {
        if self.record()["inputs"] == self.inputs() {
            return Ok(());
        }
        let dir = self.dir.display();
        let message = format!("the dbt project in {dir} is new or has changed; `ripple-run run` builds it");
        Err(Error::new(ErrorKind::Build, message))
    }

    /// Runs `dbt build` on the Catchment at `root`, and passes its warnings on. It blocks.
    pub fn build(&self, root: &Path, observer: &dyn Observer) -> Result<()> {
        let dir = self.dir.display();
        let fail =
            |cause: String| Error::new(ErrorKind::Build, format!("cannot build the dbt project in {dir}: {cause}"));
        let cannot_write = |error: io::Error| fail(format!("cannot write to its `target` folder: {error}"));
        let record = json!({ "inputs": self.inputs(), "root": root_name(root) });
        // dbt reads a profile as Jinja, so the root is not written into it. JSON is YAML.
        let output =
            json!({ "type": "ripple", "root": "{{ env_var('RIPPLE_ROOT') }}", "schema": self.pond, "threads": 4 });
        let profiles = json!({ "ripple": { "target": TARGET, "outputs": { TARGET: output } } });
        fs::create_dir_all(self.output()).map_err(cannot_write)?;
        fs::write(self.output().join("profiles.yml"), profiles.to_string()).map_err(cannot_write)?;
        fs::write(self.record_file(), "null").map_err(cannot_write)?;

        let mut dbt = Command::new(PYTHON.get().map_or(Path::new("dbt"), PathBuf::as_path));
        if PYTHON.get().is_some() {
            dbt.args(["-c", "from dbt.cli.main import cli; cli()"]);
        }
        dbt.args(["build", "--profile", "ripple", "--target", TARGET, "--target-path", "target"]);
        dbt.args(["--log-level", "warn", "--no-use-colors", "--no-send-anonymous-usage-stats"]);
        dbt.arg("--project-dir").arg(&self.dir).arg("--profiles-dir").arg(self.output());
        observer.start(&format!("running dbt in {dir}"), None);
        let ended = dbt.env("RIPPLE_ROOT", root).stdin(Stdio::null()).output();
        let ended = ended.map_err(|error| fail(format!("cannot start dbt: {error}; {GET_DBT}")))?;
        let said = hide_in_message(String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).trim());
        if !ended.status.success() {
            let is_missing = said.contains("No module named 'dbt") || said.contains("Could not find adapter type");
            return Err(fail(if is_missing {
                format!("dbt is missing; {GET_DBT}")
            } else {
                format!("dbt says:\n{said}")
            }));
        }
        if !said.is_empty() {
            observer.warn(&format!("dbt says:\n{said}"));
        }
        fs::write(self.record_file(), record.to_string()).map_err(cannot_write)
    }
}

/// A name for the Catchment at `root` that does not depend on the current folder, and holds no credentials.
fn root_name(root: &Path) -> String {
    match root.to_string_lossy() {
        url if url.contains("://") => hide_in_message(&url),
        _ => std::path::absolute(root).unwrap_or_else(|_| root.to_owned()).to_string_lossy().into_owned(),
    }
}
