//! Reads a Ripple's `steps`. Each step is a TOML table that stands for one call of the builder.

use ripple_engine::{Acc, Agg, How, Result};

use super::{
    document::{Entry, Section},
    location::Location,
    options::{table_keys, table_options},
};
use crate::write::{Mode, Terminal};

/// The keys that say what kind a step is.
const VERBS: &[&str] =
    &["trickle", "join", "filter", "mutate", "select", "aggregate", "along", "accumulate", "sql", "merge", "append"];

/// A source table, and the builder calls that are made on it.
#[derive(Debug, Clone)]
pub struct StepChain {
    pub reference: String,
    pub p: Option<f64>,
    pub alias: Option<String>,
    pub location: Location,
    pub steps: Vec<(BuilderStep, Location)>,
}

/// One call. Each variant stands for the builder's method of the same name.
#[derive(Debug, Clone)]
pub enum BuilderStep {
    Alias(String),
    Join { other: Box<StepChain>, on: Vec<(String, String)>, how: How },
    Filter(String),
    Mutate(Vec<(String, String)>),
    Select(String),
    Aggregate { by: Vec<String>, metrics: Vec<(String, Agg)> },
    Along(String),
    Accumulate { by: Vec<String>, metrics: Vec<(String, Acc)> },
    Sql(String),
    Write(Terminal),
}

impl StepChain {
    /// A Ripple's `steps`, which end in a terminal.
    pub fn parse(list: Entry<'_>) -> Result<Self> {
        let chain = Self::parse_list(list)?;
        match chain.steps.last() {
            Some((BuilderStep::Write(_), _)) => Ok(chain),
            last => Err(last
                .map_or(&chain.location, |(_, location)| location)
                .error("the last step must write a table, as in { merge = \"name\", pk = \"id\" }")),
        }
    }

    /// Reads a list of steps that starts with `trickle`. It need not write a table.
    fn parse_list(list: Entry<'_>) -> Result<Self> {
        let sections = list.items()?.into_iter().map(Entry::section).collect::<Result<Vec<_>>>()?;
        let start = "the first step must name a source, as in { trickle = \"pond.table\" }";
        let (first, rest) = sections.split_first().ok_or_else(|| list.location().error(start))?;
        let source = first.one_of("a step", VERBS)?;
        if source.key() != "trickle" {
            return Err(source.key_location().error(start));
        }
        first.allow("a `trickle` step", &[&["trickle", "alias", "p"]])?;
        let steps = rest.iter().map(|section| Ok((BuilderStep::parse(section)?, section.location.clone())));
        Ok(Self { steps: steps.collect::<Result<_>>()?, ..Self::source(source, first)? })
    }

    /// A chain with no steps yet, which reads the table `reference`.
    fn source(reference: Entry<'_>, section: &Section<'_>) -> Result<Self> {
        Ok(Self {
            reference: reference.text()?,
            p: section.optional("p", Entry::number)?,
            alias: section.optional("alias", Entry::text)?,
            location: reference.location(),
            steps: Vec::new(),
        })
    }

    /// Every table that it names as a source.
    pub fn reads(&self) -> Vec<String> {
        let joined = self.steps.iter().flat_map(|(step, _)| match step {
            BuilderStep::Join { other, .. } => other.reads(),
            _ => Vec::new(),
        });
        std::iter::once(self.reference.clone()).chain(joined).collect()
    }

    /// The steps that write a table.
    pub fn terminals(&self) -> impl Iterator<Item = &Terminal> {
        self.steps
            .iter()
            .filter_map(|(step, _)| if let BuilderStep::Write(terminal) = step { Some(terminal) } else { None })
    }
}

impl BuilderStep {
    fn parse(section: &Section<'_>) -> Result<Self> {
        let verb = match section.entries.as_slice() {
            [only] if only.key() == "alias" => *only,
            _ => section.one_of("a step", VERBS)?,
        };
        let owner = format!("a `{}` step", verb.key());
        let allow = |keys: &[&str]| section.allow(&owner, &[&[verb.key()], keys]);
        match verb.key() {
            "trickle" => {
                Err(verb.key_location().error("only the first step is `trickle`; bring in others with `join`"))
            }
            "join" => Self::parse_join(verb, section, &owner),
            "alias" => verb.text().map(Self::Alias),
            "filter" => allow(&[]).and(verb.text()).map(Self::Filter),
            "mutate" => allow(&[]).and(verb.pairs(Entry::text)).map(Self::Mutate),
            "select" => allow(&[]).and(verb.names()).map(|items| Self::Select(items.join("\n, "))),
            "along" => allow(&[]).and(verb.text()).map(Self::Along),
            "sql" => allow(&[]).and(verb.text()).map(Self::Sql),
            "aggregate" => {
                allow(&["by"])?;
                Ok(Self::Aggregate { by: section.names("by")?, metrics: verb.pairs(Entry::parsed)? })
            }
            "accumulate" => {
                allow(&["by"])?;
                Ok(Self::Accumulate { by: section.names("by")?, metrics: verb.pairs(Entry::parsed)? })
            }
            key => {
                let mode = if key == "append" { Mode::Append } else { Mode::Merge };
                allow(&terminal_keys(mode))?;
                terminal(verb.text()?, mode, section).map(Self::Write)
            }
        }
    }

    /// Reads a `join`, whose right side is a table's name or a list of steps.
    fn parse_join(verb: Entry<'_>, section: &Section<'_>, owner: &str) -> Result<Self> {
        let other = if verb.is_text() {
            section.allow(owner, &[&["join", "on", "how", "alias", "p"]])?;
            StepChain::source(verb, section)?
        } else {
            section.allow("a `join` of steps", &[&["join", "on", "how"]])?;
            StepChain::parse_list(verb)?
        };
        if let Some((_, location)) = other.steps.iter().find(|(step, _)| matches!(step, Self::Write(_))) {
            return Err(location.error("the right side of a join cannot write a table; give it a Ripple of its own"));
        }
        let on = section.required(owner, "on")?;
        let on = match on.is_table() {
            true => on.pairs(Entry::text)?,
            false => on.names()?.into_iter().map(|name| (name.clone(), name)).collect(),
        };
        Ok(Self::Join { other: Box::new(other), on, how: section.optional("how", Entry::parsed)?.unwrap_or_default() })
    }
}

/// The options of the terminal that writes in `mode`.
pub fn terminal_keys(mode: Mode) -> Vec<&'static str> {
    let own: &[&str] = match mode {
        Mode::Append => &["ivm", "key_filter", "fail_on_conflict", "log_drops"],
        Mode::Overwrite | Mode::View => &[],
        _ => &["ivm", "key_filter"],
    };
    [table_keys(mode), own].concat()
}

/// Reads the options for writing `table` in `mode`.
pub fn terminal(table: String, mode: Mode, section: &Section<'_>) -> Result<Terminal> {
    let switch = |key| Ok(section.optional(key, Entry::flag)?.unwrap_or(true)) as Result<bool>;
    Ok(Terminal {
        table,
        mode,
        options: table_options(section)?,
        ivm: switch("ivm")?,
        key_filter: switch("key_filter")?,
        fail_on_conflict: switch("fail_on_conflict")?,
        log_drops: switch("log_drops")?,
    })
}
