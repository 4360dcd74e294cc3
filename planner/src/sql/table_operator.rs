//! The syntax of the operators that make a table from another: `PIVOT`, `UNPIVOT`, `DESCRIBE`, `SUMMARIZE` and samples.
//!
//! sqlparser knows few of their forms, so each is rewritten as one that it does know:
//!
//! ```text
//! table PIVOT (f() FOR k IN (SELECT <marker>, entry, entry, <marker>, entry, …))
//! ```
//!
//! Each [marker](super::respell::mark_of) starts a section, and the first says which operator it is. As entries of a
//! select list, the expressions, aliases and subqueries are parsed and visited like any others.

use sqlparser::{
    ast::{PivotValueSource, SelectItem, SetExpr, TableAlias, TableFactor},
    tokenizer::Token,
};

use super::{
    respell::mark_of,
    token_tree::{Tree, entries},
};

// The markers of the operators.
pub(super) const PIVOT: &str = "PIVOT";
pub(super) const UNPIVOT: &str = "UNPIVOT";
pub(super) const DESCRIBE: &str = "DESCRIBE";
pub(super) const SUMMARIZE: &str = "SUMMARIZE";
/// A sample of one table. Its entries are the amount and an optional seed.
pub(super) const TABLESAMPLE: &str = "TABLESAMPLE";
/// A sample of all of `FROM`, which stands there as an extra first entry.
pub(super) const USING_SAMPLE: &str = "USING SAMPLE";

// The markers of further sections.
/// One key of a `PIVOT`. [`IN`] or [`IN_QUERY`] may follow it.
pub(super) const ON: &str = "ON";
pub(super) const IN: &str = "IN";
pub(super) const IN_QUERY: &str = "IN QUERY";
pub(super) const GROUP_BY: &str = "GROUP BY";
pub(super) const NAME: &str = "NAME";
pub(super) const VALUE: &str = "VALUE";
pub(super) const INCLUDE_NULLS: &str = "INCLUDE NULLS";
pub(super) const PERCENT: &str = "PERCENT";
pub(super) const RESERVOIR: &str = "RESERVOIR";

const QUERY_WORDS: &[&str] = &["select", "from", "with", "values", "pivot", "unpivot", "describe", "summarize"];
/// The words at which the clauses of a `PIVOT` or `UNPIVOT` statement end.
const AFTER_STATEMENT: &[&str] = &["order", "limit", "offset", "union", "except", "intersect"];

/// A parsed operator.
pub(super) struct TableOperator<'a> {
    pub table: &'a TableFactor,
    pub alias: &'a Option<TableAlias>,
    /// Each marker with its entries. There is at least one.
    pub sections: Vec<(&'a str, &'a [SelectItem])>,
}

impl<'a> TableOperator<'a> {
    /// The operator that `factor` is, if it is one.
    pub fn of(factor: &'a TableFactor) -> Option<Self> {
        let TableFactor::Pivot { table, value_source: PivotValueSource::Subquery(query), alias, .. } = factor else {
            return None;
        };
        let SetExpr::Select(select) = &*query.body else { return None };
        let mark = |item: &'a SelectItem| if let SelectItem::UnnamedExpr(sql) = item { mark_of(sql) } else { None };
        let is_entry = |item: &'a SelectItem| mark(item).is_none_or(|mark| mark.starts_with(['$', '?', ':', '@']));
        let mut rest = &select.projection[..];
        let mut sections = Vec::new();
        while let Some((first, after)) = rest.split_first() {
            let entries;
            (entries, rest) = after.split_at(after.iter().take_while(|item| is_entry(item)).count());
            sections.push((mark(first)?, entries));
        }
        (!sections.is_empty()).then_some(Self { table, alias, sections })
    }

    /// Its first marker.
    pub fn kind(&self) -> &'a str {
        self.sections[0].0
    }

    /// The entries of the first section with this marker.
    pub fn section(&self, mark: &str) -> Option<&'a [SelectItem]> {
        self.sections.iter().find(|(own, _)| *own == mark).map(|(_, entries)| *entries)
    }
}

/// The select list of an operator that is being written.
#[derive(Default)]
struct Sections(Vec<Tree>);

impl Sections {
    /// Adds a section with the comma-separated entries of `list`.
    fn with(mut self, mark: &str, list: &[Tree]) -> Self {
        for entry in [&[Tree::mark(mark)][..]].into_iter().chain(entries(list)) {
            self.0.extend((!self.0.is_empty()).then(|| Token::Comma.into()));
            self.0.extend_from_slice(entry);
        }
        self
    }

    /// What follows the operator's table.
    fn suffix(self) -> Vec<Tree> {
        let list = Tree::bracketed([vec![Tree::word("SELECT")], self.0].concat());
        let inner =
            vec![Tree::word("f"), Tree::bracketed(vec![]), Tree::word("FOR"), Tree::word("k"), Tree::word("IN"), list];
        vec![Tree::word("PIVOT"), Tree::bracketed(inner)]
    }

    /// The query for all rows of the operator over `table`.
    fn query(self, table: &[Tree]) -> Vec<Tree> {
        [&[Tree::word("SELECT"), Token::Mul.into(), Tree::word("FROM")], table, &self.suffix()].concat()
    }
}

/// Rewrites every operator in `trees`. `is_query` says whether they are known to be a whole query. A malformed operator is
/// left for the parser to report.
pub(super) fn rewrite(mut trees: Vec<Tree>, is_query: bool) -> Vec<Tree> {
    if let Some(query) = description(&trees, is_query) {
        return query;
    }
    for group in trees.iter_mut().filter(|tree| !tree.inner.is_empty()) {
        group.inner = rewrite(std::mem::take(&mut group.inner), false);
    }
    let mut done: Vec<Tree> = Vec::with_capacity(trees.len());
    let mut rest = &trees[..];
    while let Some((first, after)) = rest.split_first() {
        let may_start_query = done.last().is_none_or(|last| {
            last.is(&["union", "except", "intersect", "all", "name"]) || last.is_bracketed() && done[0].is(&["with"])
        });
        let (spelling, remaining) = if first.is(&["pivot", "pivot_wider"]) {
            pivot_suffix(after).or_else(|| pivot_statement(after).filter(|_| may_start_query))
        } else if first.is(&["unpivot", "pivot_longer"]) {
            unpivot_suffix(after).or_else(|| unpivot_statement(after).filter(|_| may_start_query))
        } else if first.is(&["tablesample"]) {
            sample(TABLESAMPLE, after).map(|(sections, remaining)| (sections.suffix(), remaining))
        } else if first.is(&["using"])
            && let Some((sections, remaining)) = after
                .split_first()
                .filter(|(word, _)| word.is(&["sample"]))
                .and_then(|(_, after)| sample(USING_SAMPLE, after))
            && let Some(from) =
                (0..done.len()).rfind(|&at| done[at].is(&["from"]) && !(at > 0 && done[at - 1].is(&["distinct"])))
        {
            let unused = Tree::bracketed(vec![Tree::word("SELECT"), Tree::word("NULL")]);
            done.splice(from + 1..from + 1, [vec![unused], sections.suffix(), vec![Token::Comma.into()]].concat());
            Some((Vec::new(), remaining))
        } else {
            None
        }
        .unwrap_or_else(|| (vec![first.clone()], after));
        done.extend(spelling);
        rest = remaining;
    }
    done
}

/// A rewritten operator, and the trees after it.
type Rewritten<'a> = Option<(Vec<Tree>, &'a [Tree])>;

/// Splits `trees` before the first of `words`, or at their end.
fn until<'a>(trees: &'a [Tree], words: &[&str]) -> (&'a [Tree], &'a [Tree]) {
    trees.split_at(trees.iter().position(|tree| tree.is(words)).unwrap_or(trees.len()))
}

/// If `trees` start with the words of `start`: what lies between those and the first of `ends`. The rest stays in `trees`.
fn clause<'a>(trees: &mut &'a [Tree], start: &[&str], ends: &[&str]) -> Option<&'a [Tree]> {
    let (words, after) = trees.split_at_checked(start.len())?;
    words.iter().zip(start).all(|(tree, word)| tree.is(&[word])).then(|| {
        let inside;
        (inside, *trees) = until(after, ends);
        inside
    })
}

/// `DESCRIBE` or `SUMMARIZE` of a table or a query.
fn description(trees: &[Tree], is_query: bool) -> Option<Vec<Tree>> {
    let (first, subject) = trees.split_first()?;
    let mark = match first {
        _ if first.is(&["describe"]) || is_query && first.is(&["desc"]) => DESCRIBE,
        _ if first.is(&["summarize"]) => SUMMARIZE,
        _ => return None,
    };
    let subject = subject
        .split_first()
        .filter(|(word, name)| word.is(&["table"]) && !name.is_empty())
        .map_or(subject, |(_, name)| name);
    let is_name = subject.len() % 2 == 1 && subject.iter().skip(1).step_by(2).all(|dot| *dot.token() == Token::Period);
    let table = match subject.first()? {
        word if word.is(QUERY_WORDS) && !word.is(&["describe", "summarize"]) || word.is_bracketed() => {
            vec![Tree::bracketed(rewrite(subject.to_vec(), false))]
        }
        _ if is_name || is_query => subject.to_vec(),
        _ => return None,
    };
    Some(Sections::default().with(mark, &[]).query(&table))
}

/// `(aggregates FOR key IN (…) … GROUP BY …)`.
fn pivot_suffix(trees: &[Tree]) -> Rewritten<'_> {
    let (body, after) = trees.split_first().filter(|(body, _)| body.is_bracketed())?;
    let (aggregates, mut rest) = until(&body.inner, &["for"]);
    let keys = clause(&mut rest, &["for"], &["group"])?;
    let groups = clause(&mut rest, &["group", "by"], &[]);
    rest.is_empty().then(|| (pivot(aggregates, keys, groups).suffix(), after))
}

/// `table ON keys USING aggregates GROUP BY …`, of which any clause may be missing, but not all.
fn pivot_statement(trees: &[Tree]) -> Rewritten<'_> {
    let (table, mut rest) = until(trees, &["on", "using", "group"]);
    let keys = clause(&mut rest, &["on"], &[&["using", "group"], AFTER_STATEMENT].concat());
    let aggregates = clause(&mut rest, &["using"], &[&["group"], AFTER_STATEMENT].concat());
    let groups = clause(&mut rest, &["group", "by"], AFTER_STATEMENT);
    keys.or(aggregates).or(groups).filter(|_| !table.is_empty())?;
    Some((pivot(aggregates.unwrap_or_default(), keys.unwrap_or_default(), groups).query(table), rest))
}

fn pivot(aggregates: &[Tree], keys: &[Tree], groups: Option<&[Tree]>) -> Sections {
    let mut sections = Sections::default().with(PIVOT, aggregates);
    for mut rest in entries(keys) {
        while !rest.is_empty() {
            let listed = rest.windows(2).position(|pair| pair[0].is(&["in"]) && pair[1].is_bracketed());
            sections = sections.with(ON, &rest[..listed.unwrap_or(rest.len())]);
            let Some(at) = listed else { break };
            let values = &rest[at + 1];
            sections = match values.inner.first().is_some_and(|first| first.is(QUERY_WORDS)) {
                true => sections.with(IN_QUERY, std::slice::from_ref(values)),
                false => sections.with(IN, &values.inner),
            };
            rest = &rest[at + 2..];
        }
    }
    groups.into_iter().fold(sections, |sections, groups| sections.with(GROUP_BY, groups))
}

/// `[INCLUDE NULLS] (value FOR name IN (…))`.
fn unpivot_suffix(trees: &[Tree]) -> Rewritten<'_> {
    let (keeps_nulls, rest) = match trees {
        [choice, nulls, rest @ ..] if choice.is(&["include", "exclude"]) && nulls.is(&["nulls"]) => {
            (choice.is(&["include"]), rest)
        }
        _ => (false, trees),
    };
    let (body, after) = rest.split_first().filter(|(body, _)| body.is_bracketed())?;
    let [values, for_word, name, in_word, columns] = &body.inner[..] else { return None };
    if !(for_word.is(&["for"]) && in_word.is(&["in"]) && columns.is_bracketed()) {
        return None;
    }
    let sections = unpivot(&columns.inner, Some([std::slice::from_ref(name), std::slice::from_ref(values)]));
    Some((if keeps_nulls { sections.with(INCLUDE_NULLS, &[]) } else { sections }.suffix(), after))
}

/// `table ON columns [INTO NAME name VALUE values]`.
fn unpivot_statement(trees: &[Tree]) -> Rewritten<'_> {
    let (table, mut rest) = until(trees, &["on"]);
    let columns = clause(&mut rest, &["on"], &[&["into"], AFTER_STATEMENT].concat())?;
    let names = match clause(&mut rest, &["into", "name"], AFTER_STATEMENT) {
        Some([name, word, values @ ..]) if word.is(&["value", "values"]) => Some([std::slice::from_ref(name), values]),
        Some(_) => return None,
        None => None,
    };
    Some((unpivot(columns, names).query(table), rest))
}

/// `names` are those of the column of labels and of the columns of values.
fn unpivot(columns: &[Tree], names: Option<[&[Tree]; 2]>) -> Sections {
    let defaults = [Tree::name("name"), Tree::name("value")];
    let [name, values] = names.unwrap_or([&defaults[..1], &defaults[1..]]).map(|names| {
        let names = match names {
            [list] if list.is_bracketed() => &list.inner[..],
            _ => names,
        };
        let quote = |tree: &Tree| match tree.token() {
            Token::Word(word) => Tree::name(&word.value),
            Token::SingleQuotedString(text) => Tree::name(text),
            _ => tree.clone(),
        };
        names.iter().map(quote).collect::<Vec<_>>()
    });
    Sections::default().with(UNPIVOT, columns).with(NAME, &name).with(VALUE, &values)
}

/// `10 ROWS`, `10% (method, seed)` or `method(10%) REPEATABLE (seed)`.
fn sample<'a>(mark: &str, trees: &'a [Tree]) -> Option<(Sections, &'a [Tree])> {
    const METHODS: &[&str] = &["bernoulli", "system", "reservoir"];
    let is_unit = |unit: &Tree| *unit.token() == Token::Mod || unit.is(&["percent", "rows"]);
    let (mut method, size, mut rest) = match trees {
        [method, size, rest @ ..] if method.is(METHODS) && size.is_bracketed() => (Some(method), &size.inner[..], rest),
        [size, rest @ ..] if size.is_bracketed() => (None, &size.inner[..], rest),
        [_, unit, rest @ ..] if is_unit(unit) => (None, &trees[..2], rest),
        [_, rest @ ..] => (None, &trees[..1], rest),
        [] => return None,
    };
    let mut seed = &[][..];
    match rest {
        [word, given, after @ ..] if word.is(&["repeatable"]) && given.is_bracketed() => {
            (seed, rest) = (&given.inner, after)
        }
        [options, after @ ..]
            if options.is_bracketed() && options.inner.first().is_some_and(|first| first.is(METHODS)) =>
        {
            (method, seed, rest) = (options.inner.first(), options.inner.get(2..).unwrap_or_default(), after);
        }
        _ => {}
    }
    let (amount, unit) = size.split_first().filter(|(amount, _)| matches!(amount.token(), Token::Number(..)))?;
    let sections = Sections::default().with(mark, &[&[amount.clone(), Token::Comma.into()], seed].concat());
    let sections = match unit {
        [] => sections,
        [unit] if unit.is(&["rows"]) => sections,
        [unit] if is_unit(unit) => sections.with(PERCENT, &[]),
        _ => return None,
    };
    Some((
        if method.is_some_and(|method| method.is(&["reservoir"])) { sections.with(RESERVOIR, &[]) } else { sections },
        rest,
    ))
}

/// The expression of an entry, and its alias.
pub(super) fn parts(entry: &SelectItem) -> crate::Result<(&sqlparser::ast::Expr, Option<&str>)> {
    match entry {
        SelectItem::UnnamedExpr(sql) => Ok((sql, None)),
        SelectItem::ExprWithAlias { expr, alias } => Ok((expr, Some(&alias.value))),
        other => Err(super::unsupported(other)),
    }
}
