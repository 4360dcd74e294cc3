//! Which columns each node must output, so that nothing else is read, computed or indexed.

use std::{collections::HashMap, rc::Rc};

use datafusion::logical_expr::Expr;

use super::{Col, ColSet, Rel, SortCol, columns_of};

impl Rel {
    /// The columns that this node needs from its inputs to output `needed`. One set serves all inputs, since each input
    /// uses only its own columns from the set.
    pub fn input_needs(&self, needed: &ColSet) -> ColSet {
        let live = |exprs: &[(Col, Expr)]| {
            columns_of(exprs.iter().filter(|(column, _)| needed.contains(column)).map(|(_, expr)| expr))
        };
        let arranged = |partition: &[Col], order: &[SortCol]| -> ColSet {
            partition.iter().chain(order.iter().map(|(column, _)| column)).chain(needed).copied().collect()
        };
        match self {
            Self::Leaf { .. } | Self::Values { .. } => ColSet::new(),
            Self::Rename { columns, .. } => {
                columns.iter().filter(|(new, _)| needed.contains(new)).map(|(_, old)| *old).collect()
            }
            Self::Filter { .. } | Self::Join { .. } => needed | &columns_of(self.exprs()),
            Self::Map { exprs, .. } => needed | &live(exprs),
            Self::Aggregate { by, calls, .. } => by.iter().copied().chain(live(calls)).collect(),
            Self::Window { calls, .. } if !calls.iter().any(|(column, _)| needed.contains(column)) => needed.clone(),
            Self::Window { partition, order, calls, .. } => &arranged(partition, order) | &live(calls),
            Self::TopK { partition, order, .. } => arranged(partition, order),
            Self::Union { inputs, columns } => {
                let given = inputs.iter().flat_map(|(_, given)| given.iter().zip(columns));
                given.filter(|(_, column)| needed.contains(column)).map(|(given, _)| *given).collect()
            }
            Self::Unnest { lists, .. } => lists.iter().map(|(_, list)| list).chain(needed).copied().collect(),
        }
    }
}

/// For each shared relation, the columns that any of its readers needs.
pub struct SharedNeeds(HashMap<*const Rel, ColSet>);

impl SharedNeeds {
    pub fn new(root: &Rel, needed: ColSet) -> Self {
        let mut shared: HashMap<_, ColSet> = HashMap::new();
        let mut pending = vec![(root, needed)];
        while let Some((rel, needed)) = pending.pop() {
            let needs = rel.input_needs(&needed);
            if let Rel::Rename { input, .. } = rel {
                if shared.get(&Rc::as_ptr(input)).is_some_and(|known| needs.is_subset(known)) {
                    continue;
                }
                shared.entry(Rc::as_ptr(input)).or_default().extend(&needs);
            }
            pending.extend(rel.inputs().into_iter().map(|input| (input, needs.clone())));
        }
        Self(shared)
    }

    pub fn of(&self, shared: &Rc<Rel>) -> ColSet {
        self.0.get(&Rc::as_ptr(shared)).cloned().unwrap_or_default()
    }
}
