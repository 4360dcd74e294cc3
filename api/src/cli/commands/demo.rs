//! The `demo` command, which runs Ripple's own commands on generated orders.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    time::Instant,
};

use chrono::DateTime;
use clap::{Args, Parser};
use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{Catchment, Error, ErrorKind, Report};
use serde_json::json;

use super::{
    init::{scaffold, shell_word},
    load::LoadCommand,
};
use crate::{
    cli::{CommandResult, DEFAULT_ROOT, EarlyExit, Session, report},
    input::resolve,
    output::{OutputFormat, OutputStyle, text::number},
    project::{Definition, Project, Runner},
};

const MANIFEST: &str = include_str!("../../../templates/demo/pond.toml");
/// The Ponds that the demo creates.
const PONDS: [&str; 3] = ["orders", "catalog", "sales"];
const CATEGORIES: [&str; 5] = ["garden", "kitchen", "office", "sport", "toys"];
const LINES_PER_PRODUCT: u32 = 20;
const STORES: u32 = 200;
/// The number of order lines that the incremental run adds.
const NEW_LINES: u32 = 20;
/// The start of 2026, in seconds since 1970.
const FIRST_ORDER_TIME: i64 = 1_767_225_600;

/// The arguments of `demo`.
#[derive(Args)]
#[command(after_help = "Examples:\n  ripple-run demo\n  ripple-run demo big --rows 5000000")]
pub struct Demo {
    /// The folder to write to [default: a new ripple-demo]
    dir: Option<PathBuf>,
    /// The number of order lines
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(200..=20_000_000))]
    rows: u32,
}

/// Parses a `load` command line, so that the demo does exactly what it prints.
#[derive(Parser)]
struct LoadLine {
    #[command(flatten)]
    load: LoadCommand,
}

/// Prints each command of the demo, and then runs it.
struct DemoRunner<'a> {
    session: &'a Session,
    dir: PathBuf,
    catchment: Catchment,
}

impl Demo {
    pub async fn run(self, session: &Session) -> CommandResult {
        let dir = self.dir.clone().unwrap_or_else(unused_folder);
        let root = session.given_root().map_or_else(|| dir.join(DEFAULT_ROOT), PathBuf::from);
        let catchment = session.local().open(&root).await?;
        if let Some(taken) = catchment.ponds().await?.iter().find(|pond| PONDS.contains(&pond.as_str())) {
            let message = format!("the Catchment has a Pond `{taken}` already; give the demo another folder or --root");
            return Err(Error::new(ErrorKind::Build, message).into());
        }
        self.write_files(&dir)?;
        let runner = DemoRunner { session, dir, catchment };
        let sales = Definition::new(&Project::at(&runner.dir))?;
        let folder = shell_word(&runner.dir);
        let lines = number(self.rows.into());

        runner.say(&format!("{folder}/pond.toml joins order lines to products, and keeps totals and running sums."))?;
        runner.say(&format!("\n1. Load {lines} order lines and their products, and build the tables.\n"))?;
        runner.load("orders.order_line", "order_lines.csv", "--mode append --pk order_id").await?;
        runner
            .load("catalog.product", "products.csv", "--mode merge --pk product_id --types unit_price=DECIMAL(10,2)")
            .await?;
        let (first, _) = runner.run(&sales, true).await?;

        runner
            .say(&format!("\n2. Add {NEW_LINES} lines and change one price. The run works from those rows alone.\n"))?;
        runner.load("orders.order_line", "new_lines.csv", "").await?;
        runner.load("catalog.product", "new_price.csv", "--mode upsert").await?;
        let (second, quick) = runner.run(&sales, true).await?;

        runner.say("\n3. Recompute everything, to compare. It finds no row to add or remove.\n")?;
        let (third, slow) = runner.run(&sales, false).await?;
        if session.global.json {
            return session.print_result(
                json!({ "dir": runner.dir.to_string_lossy(), "runs": [first, second, third] }),
                String::new,
            );
        }

        let cost = |run: &Report, ms| {
            let read = report::size(run.tables.iter().map(|table| table.bytes_read).sum());
            format!("{} and read {read}", report::duration(ms))
        };
        runner.say(&format!(
            "\nThe incremental run took {}; the recompute took {}.",
            cost(&second, quick),
            cost(&third, slow)
        ))?;
        let sql = "FROM sales.category_revenue ORDER BY revenue DESC";
        runner.say(&format!("\n$ ripple-run query '{sql}'"))?;
        OutputStyle::from(OutputFormat::Table)
            .stream(runner.catchment.query(sql).await?, |bytes| session.console.write(bytes))
            .await?;
        let next = ["ls", "explain", "verify", "query 'FROM sales.priced_line__changelog'"].join("\n  ripple-run ");
        let given =
            session.given_root().map(|root| resolve(&std::env::current_dir().unwrap_or_default(), Path::new(root)));
        let export = given.map_or_else(String::new, |root| format!("\n  export RIPPLE_ROOT={}", shell_word(&root)));
        runner.say(&format!("\nNext:\n  cd {folder}{export}\n  ripple-run {next}"))
    }

    /// Writes the demo's `pond.toml` and its CSV files to `dir`.
    fn write_files(&self, dir: &Path) -> Result<(), Error> {
        let mut random = StdRng::seed_from_u64(1);
        let products = self.rows / LINES_PER_PRODUCT;
        let mut lines = |ids: Range<u32>| {
            let line = |id: u32| {
                let product = random.random_range(0..products);
                let store = random.random_range(0..STORES);
                let at =
                    DateTime::from_timestamp(FIRST_ORDER_TIME + i64::from(id) * 30, 0).unwrap_or_default().naive_utc();
                format!("{id},{product},{store},{},{at}\n", random.random_range(1..=9))
            };
            "order_id,product_id,store_id,quantity,ordered_at\n".to_owned() + &ids.map(line).collect::<String>()
        };
        let old_lines = lines(0..self.rows);
        let new_lines = lines(self.rows..self.rows + NEW_LINES);
        let mut priced = |ids: Range<u32>| {
            let product = |id: u32| {
                let category = CATEGORIES[id as usize % CATEGORIES.len()];
                let cents = random.random_range(100..10_000);
                format!("{id},{category},{}.{:02}\n", cents / 100, cents % 100)
            };
            "product_id,category,unit_price\n".to_owned() + &ids.map(product).collect::<String>()
        };
        scaffold(
            dir,
            &[
                (crate::manifest::FILE_NAME, MANIFEST),
                ("order_lines.csv", &old_lines),
                ("products.csv", &priced(0..products)),
                ("new_lines.csv", &new_lines),
                ("new_price.csv", &priced(7..8)),
            ],
        )
    }
}

/// The first of `ripple-demo`, `ripple-demo-2` and so on that does not exist.
fn unused_folder() -> PathBuf {
    let numbered = (2..u32::MAX).map(|number| format!("ripple-demo-{number}"));
    std::iter::once("ripple-demo".to_owned())
        .chain(numbered)
        .map(PathBuf::from)
        .find(|dir| !dir.exists())
        .unwrap_or_default()
}

impl DemoRunner<'_> {
    /// Prints `text`, except under `--json`.
    fn say(&self, text: &str) -> CommandResult {
        if self.session.global.json { Ok(()) } else { self.session.console.print(text) }
    }

    /// Prints and runs a `load` of `file` into `table`.
    async fn load(&self, table: &str, file: &str, flags: &str) -> CommandResult {
        let words: Vec<_> = ["load", table, file].into_iter().chain(flags.split_whitespace()).collect();
        let typed: Vec<_> = words.iter().map(|word| shell_word(Path::new(word))).collect();
        self.say(&format!("$ ripple-run {}", typed.join(" ")))?;
        let load = LoadCommand { files: vec![self.dir.join(file)], ..LoadLine::parse_from(words).load };
        self.say(&report::load(&load.write(&self.session.observer(), &self.catchment).await?))
    }

    /// Prints and runs `run`. Returns its report, and its time in milliseconds.
    async fn run(&self, pond: &Definition, ivm: bool) -> Result<(Report, f64), EarlyExit> {
        self.say(if ivm { "$ ripple-run run" } else { "$ ripple-run run --no-ivm" })?;
        let start = Instant::now();
        let report = Runner { ivm, ..Runner::new(self.session.observer()) }.execute(pond, &self.catchment).await?;
        let elapsed = start.elapsed().as_secs_f64() * 1e3;
        self.say(&report::tables(&report))?;
        Ok((report, elapsed))
    }
}
