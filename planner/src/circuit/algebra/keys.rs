//! Proves that some columns are unique, from the sources' primary keys.
//!
//! Unique means what it means for a pk: no two rows agree, where NULL agrees with NULL.

use std::collections::HashMap;

use datafusion::logical_expr::Expr;

use super::{
    Col, ColSet, Columns, JoinKind, Rel,
    columns::set,
    columns_of,
    scalar::{equated, underlying_column},
};
use crate::circuit::{Counting, source_table};

impl Rel {
    /// Whether no two rows can agree on all of `key`. With an empty key: whether there is at most one row.
    pub fn is_unique(&self, key: &ColSet, columns: &Columns) -> bool {
        KeyFacts::of(self, columns).is_unique(key)
    }
}

/// The keys and functional dependencies that are known for a relation. They may mention columns that it no longer
/// outputs.
#[derive(Default)]
pub(super) struct KeyFacts {
    /// A set of columns that is unique, if one is known.
    identity: Option<ColSet>,
    /// Functional dependencies: two rows that agree on the first set of columns agree on the second.
    dependencies: Vec<(ColSet, ColSet)>,
}

impl KeyFacts {
    /// Whether `key` determines the whole row.
    pub fn is_unique(&self, key: &ColSet) -> bool {
        DeterminedColumns::new(self).add(key.iter().copied())
    }

    /// Removes the sort keys that cannot affect the order: repeated keys, and all keys after those that are already
    /// unique within a partition. Every column is added as a tie-breaker, so without this all columns would be indexed.
    pub fn drop_redundant_keys<K>(&self, partition: &[Col], order: &mut Vec<K>, column: impl Fn(&K) -> Option<Col>) {
        let mut determined = DeterminedColumns::new(self);
        let mut used = ColSet::new();
        let mut decided = false;
        determined.add(partition.iter().copied());
        order.retain(|key| {
            let decides = !decided && column(key).is_none_or(|column| used.insert(column));
            decided = determined.add(column(key));
            decides
        });
    }

    /// Derives the facts of `rel` from those of its inputs.
    #[recursive::recursive]
    pub fn of(rel: &Rel, columns: &Columns) -> Self {
        let of = |input: &Rel| Self::of(input, columns);
        let mut facts = match rel {
            Rel::Leaf { plan, columns } => {
                let pk = source_table(plan).map(|(table, positions)| {
                    let column = |key| Some(columns[positions.iter().position(|position| position == key)?]);
                    table.pk.iter().map(column).collect::<Option<ColSet>>()
                });
                Self { identity: pk.flatten().filter(|pk| !pk.is_empty()), ..Self::default() }
            }
            Rel::Values { rows, .. } => Self { identity: (rows.len() <= 1).then(ColSet::new), ..Self::default() },
            Rel::Rename { input, columns } => Self { identity: of(input).key_among(columns), ..Self::default() },
            Rel::Filter { input, predicates } => of(input).with_equalities(predicates, columns),
            Rel::Map { input, exprs } => {
                let mut facts = of(input);
                for (column, expr) in exprs {
                    facts.equate(&column.expr(), expr, columns);
                }
                facts
            }
            Rel::Join { left, right, kind, on } => match kind {
                JoinKind::Inner => of(left).inner_joined(of(right)).with_equalities(on, columns),
                JoinKind::Left => of(left).left_joined(of(right).with_equalities(on, columns)),
                JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => of(left),
                // A row from each side can be NULL in both sides' keys.
                JoinKind::Full => Self::default(),
            },
            Rel::Aggregate { input, by, .. } => Self { identity: Some(set(by)), ..of(input) },
            Rel::Window { input, partition, calls, .. } => {
                let numbers = calls.iter().filter(|(_, call)| Counting::of(call) == Some(Counting::Rows));
                numbers.fold(of(input), |facts, (number, _)| facts.with_key(&set(partition) | &set(&[*number])))
            }
            Rel::TopK { input, partition, rank_range, .. } => {
                let one_each = rank_range.counting == Counting::Rows
                    && rank_range.end.is_some_and(|end| end - rank_range.skip <= 1);
                if one_each { of(input).with_key(set(partition)) } else { of(input) }
            }
            Rel::Union { .. } | Rel::Unnest { .. } => Self::default(),
        };
        if let Some(identity) = &facts.identity {
            facts.dependencies.push((identity.clone(), rel.columns()));
        }
        facts
    }

    /// Records that `key` is unique.
    fn with_key(mut self, key: ColSet) -> Self {
        match &self.identity {
            Some(identity) => self.dependencies.push((key, identity.clone())),
            None => self.identity = Some(key),
        }
        self
    }

    fn with_equalities(mut self, predicates: &[Expr], columns: &Columns) -> Self {
        for (a, b, _) in predicates.iter().filter_map(equated) {
            self.equate(a, b, columns);
        }
        self
    }

    /// Notes that `a` equals `b` in every row.
    fn equate(&mut self, a: &Expr, b: &Expr, columns: &Columns) {
        for (from, to) in [(a, b), (b, a)] {
            let Some(to) = underlying_column(to, columns) else { continue };
            // -0.0 agrees with 0.0, but a function of them need not agree, as `1 / x` shows.
            let read = columns_of([from]);
            let exact = |column: &Col| {
                let data_type = columns.data_type(*column);
                !data_type.is_floating() && !data_type.is_nested()
            };
            if underlying_column(from, columns).is_some() || (read.iter().all(exact) && !from.is_volatile()) {
                self.dependencies.push((read, [to].into()));
            }
        }
    }

    /// The facts of an inner join, before its conditions are applied.
    fn inner_joined(mut self, mut other: Self) -> Self {
        self.identity = self.identity.zip(other.identity).map(|(left, right)| &left | &right);
        self.dependencies.append(&mut other.dependencies);
        self
    }

    /// The facts of a left join. An unmatched row looks like a match with a right row of NULLs. So a dependency of the
    /// matches holds only among the output rows of one left row, which is either matched or unmatched.
    fn left_joined(self, mut matches: Self) -> Self {
        let Some(identity) = &self.identity else { return self };
        for (from, _) in &mut matches.dependencies {
            from.extend(identity);
        }
        self.inner_joined(matches)
    }

    /// A minimal key among the `(new, old)` columns, under its new names.
    fn key_among(&self, columns: &[(Col, Col)]) -> Option<ColSet> {
        let mut determined = DeterminedColumns::new(self);
        let enough =
            if determined.add([]) { 0 } else { columns.iter().position(|(_, old)| determined.add([*old]))? + 1 };
        let mut key: ColSet = columns[..enough].iter().map(|(_, old)| *old).collect();
        for (_, old) in columns[..enough].iter().rev() {
            if key.remove(old) && !self.is_unique(&key) {
                key.insert(*old);
            }
        }
        Some(columns.iter().filter(|(_, old)| key.contains(old)).map(|(new, _)| *new).collect())
    }
}

/// The closure of a set of columns under the functional dependencies. Each dependency is applied at most once, however
/// often columns are added.
struct DeterminedColumns<'a> {
    facts: &'a KeyFacts,
    known: ColSet,
    /// Determined columns whose dependencies have not been applied yet.
    pending: Vec<Col>,
    /// For each dependency, how many of the columns that it starts from are not yet known.
    missing: Vec<usize>,
    /// The dependencies that start from each column.
    waiting: HashMap<Col, Vec<usize>>,
}

impl<'a> DeterminedColumns<'a> {
    fn new(facts: &'a KeyFacts) -> Self {
        let (mut pending, mut missing, mut waiting) = (vec![], vec![], HashMap::<_, Vec<_>>::new());
        for (dependency, (from, to)) in facts.dependencies.iter().enumerate() {
            missing.push(from.len());
            from.iter().for_each(|column| waiting.entry(*column).or_default().push(dependency));
            if from.is_empty() {
                pending.extend(to);
            }
        }
        Self { facts, known: ColSet::new(), pending, missing, waiting }
    }

    /// Adds `columns`, and says whether the row is then determined.
    fn add(&mut self, columns: impl IntoIterator<Item = Col>) -> bool {
        self.pending.extend(columns);
        while let Some(column) = self.pending.pop() {
            self.known.insert(column);
            for dependency in self.waiting.remove(&column).unwrap_or_default() {
                self.missing[dependency] -= 1;
                if self.missing[dependency] == 0 {
                    self.pending.extend(&self.facts.dependencies[dependency].1);
                }
            }
        }
        self.facts.identity.as_ref().is_some_and(|identity| identity.is_subset(&self.known))
    }
}
