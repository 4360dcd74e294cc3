//! The builder's sources, their names, and the joins between them.

use std::{fmt, str::FromStr};

use super::{RecipePlanner, stages::check_right_side};
use crate::{
    Error, ParseError, Result,
    dialect::coerce::common_type,
    did_you_mean,
    error::{invalid, parse_error},
    recipe::{How, Recipe, Root, Step, TableRef},
    sql::{Named, Relation, limits, same_name},
};

/// Each kind of join with its name in `pond.toml`.
const KINDS: [(How, &str); 6] = [
    (How::Inner, "inner"),
    (How::Left, "left"),
    (How::Right, "right"),
    (How::Full, "full"),
    (How::Semi, "semi"),
    (How::Anti, "anti"),
];

impl FromStr for How {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        KINDS.iter().find(|(_, name)| same_name(name, text)).map(|(how, _)| *how).ok_or_else(|| {
            let names = KINDS.map(|(_, name)| name);
            parse_error(format!(
                "`{text}` is not a kind of join, which is one of {}{}",
                names.join(", "),
                did_you_mean(text, names)
            ))
        })
    }
}

impl fmt::Display for How {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS.iter().find(|(how, _)| how == self).map_or("", |(_, name)| name))
    }
}

/// Finds a column that a step names outside SQL, as `column` or `source.column`. The name is not parsed as SQL.
pub(super) fn find_column(rows: &Relation, name: &str) -> Result<usize> {
    if let Some(position) = rows.find(&[], name)? {
        return Ok(position);
    }
    match name.split_once('.') {
        Some((source, column)) => rows.find(&[source], column)?.ok_or_else(|| rows.no_such_column(&[source], column)),
        None => Err(rows.no_such_column(&[], name)),
    }
}

/// The aliases given to a recipe's first source: those before its first join or query.
fn aliases(recipe: &Recipe) -> impl Iterator<Item = &String> {
    let early =
        recipe.steps.iter().take_while(|step| !matches!(step, Step::Join { .. } | Step::Sql(_) | Step::Frame(_)));
    early.filter_map(|step| if let Step::Alias(alias) = step { Some(alias) } else { None })
}

/// Appends the aliases of each source to `names`, left to right. A source without an alias is called `s0`, `s1` and so
/// on.
fn name_sources(recipe: &Recipe, names: &mut Vec<Vec<String>>) -> Result<()> {
    if names.len() >= limits::MAX_NESTING {
        return Err(Error::Limit(format!(
            "a builder joins at most {} sources; write some to a table first",
            names.len()
        )));
    }
    let mut own: Vec<_> = aliases(recipe).cloned().collect();
    own.dedup_by(|a, b| same_name(a, b));
    if own.is_empty() {
        own.push(format!("s{}", names.len()));
    }
    if let Some(name) = own.iter().find(|name| names.iter().flatten().any(|taken| same_name(taken, name))) {
        return Err(invalid!("two sources are called `{name}`; give each its own alias"));
    }
    names.push(own);
    recipe.numbered_steps().try_for_each(|(number, step)| match step {
        Step::Join { other, .. } => {
            check_right_side(other).and_then(|()| name_sources(other, names)).map_err(|error| error.in_step(number))
        }
        _ => Ok(()),
    })
}

impl RecipePlanner<'_> {
    /// Plans all sources and joins of `recipe`.
    pub(super) fn joins(&mut self, recipe: &Recipe) -> Result<Relation> {
        let mut names = Vec::new();
        name_sources(recipe, &mut names)?;
        // A source with an alias can still be called by its number, unless another source uses that name as its alias.
        for position in 0..names.len() {
            let number = format!("s{position}");
            if !names.iter().flatten().any(|taken| same_name(taken, &number)) {
                names[position].push(number);
            }
        }
        let rows = self.join_tree(recipe, &mut names.into_iter());
        self.binder.p = if let Root::Trickle { p, .. } = recipe.root { p } else { Some(1.0) };
        rows
    }

    /// Plans the first source of `recipe` and joins the others to it. `names` yields the names of each source in order.
    fn join_tree(&mut self, recipe: &Recipe, names: &mut impl Iterator<Item = Vec<String>>) -> Result<Relation> {
        let first = self.source_rows(&recipe.root, &names.next().unwrap_or_default());
        let mut rows = first.map_err(|error| error.in_step(0))?;
        let mut computed: Vec<&str> = Vec::new();
        for (number, step) in recipe.numbered_steps() {
            match step {
                Step::Mutate(columns) => computed.extend(columns.iter().map(|(name, _)| name.as_str())),
                Step::Join { other, on, how } => {
                    let right = self.join_tree(other, names);
                    let joined = right.and_then(|right| self.join(rows, right, *how, on, &computed));
                    rows = joined.map_err(|error| error.in_step(number))?;
                }
                _ => {}
            }
        }
        Ok(rows)
    }

    /// Plans one join. `computed` names the columns that earlier steps have computed, which cannot be keys.
    fn join(
        &mut self,
        left: Relation,
        right: Relation,
        how: How,
        on: &[(String, String)],
        computed: &[&str],
    ) -> Result<Relation> {
        let keys =
            keys(&left, &right, on, computed).map_err(|error| error.reworded(|text| format!("in `join`: {text}")))?;
        let spelled = keys.iter().flat_map(|&(l, r)| [&left.columns[l], &right.columns[r]]);
        self.fingerprint.add(&how.to_string(), spelled.map(|key| key.qualified_name().to_lowercase()));
        left.join(right, how, &keys, None)
    }

    /// Scans one source, and makes its columns available under each of its `names`.
    fn source_rows(&mut self, root: &Root, names: &[String]) -> Result<Relation> {
        let (reference, p) = match root {
            Root::Trickle { reference, p } => (reference.as_str(), *p),
            Root::Chained { table } => (table.as_str(), Some(1.0)),
            Root::Query { .. } => unreachable!("a query is never joined"),
        };
        self.set_threshold(p)?;
        let mut rows = self.binder.scan(TableRef::parse(reference))?;
        let table = rows.columns.iter().take(1).flat_map(|column| &column.table);
        self.fingerprint.add("trickle", table.chain(names).map(|name| name.to_lowercase()));
        let columns = std::mem::take(&mut rows.columns);
        for (position, name) in names.iter().enumerate() {
            let named = |column: &Named| Named { table: vec![name.clone()], hidden: position > 0, ..column.clone() };
            rows.columns.extend(columns.iter().map(named));
        }
        Ok(rows)
    }
}

/// Resolves the key names in `on` to pairs of column positions, and checks that their types can be compared.
fn keys(left: &Relation, right: &Relation, on: &[(String, String)], computed: &[&str]) -> Result<Vec<(usize, usize)>> {
    if on.is_empty() {
        return Err(invalid!("`on` names no column; for a cross join use a query"));
    }
    let key = |(left_name, right_name): &(String, String)| {
        if computed.iter().any(|name| same_name(name, left_name)) {
            return Err(invalid!(
                "`{left_name}` is computed, so it cannot be a key; write it with a terminal and chain the join"
            ));
        }
        let find = |rows: &Relation, name: &str, other: &Relation, side: &str| {
            // A key that is given once for both sides may be qualified with a source of either side.
            let name = match name.split_once('.') {
                Some((source, bare))
                    if left_name == right_name && other.columns.iter().any(|c| c.belongs_to(&[source])) =>
                {
                    bare
                }
                _ => name,
            };
            find_column(rows, name).map_err(|error| error.reworded(|text| format!("on the {side} side, {text}")))
        };
        let (l, r) = (find(left, left_name, right, "left")?, find(right, right_name, left, "right")?);
        common_type([&left.columns[l].value, &right.columns[r].value], &format!("the key `{left_name}`"))?;
        // A column can have several names. Always use the first, so that the choice does not change the fingerprint.
        let first = |rows: &Relation, at: usize| {
            let same = |column: &Named| {
                !column.hidden && column.name == rows.columns[at].name && column.value == rows.columns[at].value
            };
            rows.columns.iter().position(same).unwrap_or(at)
        };
        Ok((first(left, l), first(right, r)))
    };
    on.iter().map(key).collect()
}
