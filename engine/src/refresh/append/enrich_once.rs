//! The fast path of `append`. It applies when the output has the pk of its first source, and conflicts are neither
//! errors nor logged.
//!
//! Once a key is appended, later changes to it do not matter. So the circuit receives only the *waiting* rows of the
//! first source: those whose key is not in the table yet. A second step retracts each row as soon as it has been
//! appended. The joins' indexes then hold only the rows that have no match yet. A change to another source causes no
//! work for the appended rows, and a row that arrived before its match is still found.

use std::sync::Arc;

use arrow::datatypes::Schema;
use ripple_planner::{
    circuit::{Circuit, EnrichOnce, Index, NodeId, Operator},
    recipe::Mode,
};
use ripple_storage::{
    Draft, Env, Part,
    index::{Sorter, ZSet},
    row::Layout,
};

use super::conflicts::ConflictRules;
use crate::{
    Result,
    operator::{CircuitStep, Feed, Sink, State, push_parts},
    refresh::{Computed, Refresh, feed::SourceFeed},
};

impl Refresh<'_> {
    /// The fast path, if the terminal's options, the circuit and the stored table all allow it.
    pub(in crate::refresh) fn enrich_once_path(&self, circuit: &Circuit) -> Option<EnrichOnce> {
        let request = self.request;
        if request.mode != Mode::Append || request.fail_on_conflict || request.log_drops {
            return None;
        }
        // Keys are compared as bytes, so the stored pk must have the same order and types.
        let key_of = |schema: &Schema, pk: &[usize]| -> Vec<_> {
            pk.iter()
                .map(|&at| (schema.field(at).name().to_lowercase(), schema.field(at).data_type().clone()))
                .collect()
        };
        let wanted = key_of(&self.target.schema, &self.bound.plan.pk);
        let stored = self.stored.filter(|stored| !stored.table().seed);
        let has_same_key = stored.is_none_or(|stored| key_of(stored.schema(), stored.pk()) == wanted);
        circuit.enrich_once(&self.bound.plan).filter(|_| has_same_key)
    }

    /// Appends the results of the waiting rows, and then retracts those rows from the circuit.
    pub(super) fn enrich_once(
        &self,
        path: &EnrichOnce,
        circuit: &Circuit,
        mut draft: Draft,
        state: &State,
        feed: &SourceFeed,
    ) -> Result<Computed> {
        let env = self.env;
        let table = draft.view().clone();
        let table_layout = draft.layout().clone();
        let node = &circuit.nodes[path.node];
        let Operator::Source { columns, .. } = &node.operator else { unreachable!("the path ends at a source") };
        let layout = Layout::keyed(Arc::clone(&node.schema), &path.key)?;
        let select = |rows: &ZSet, keep: &mut dyn FnMut(&[u8]) -> ripple_storage::Result<bool>| {
            let mut rows = rows.cursor();
            Sorter::collect(env, |kept| {
                while rows.advance()? {
                    if keep(layout.key(rows.entry()))? {
                        kept.push(rows.entry(), rows.change())?;
                    }
                }
                Ok(())
            })
        };
        let arrived = Part::sort(env, feed.parts(0, columns)?, &layout, 1)?;
        let waiting = draft.with_rows(|stored| {
            let mut stored = stored.cursor();
            select(&arrived, &mut |key| stored.seek(key).and_then(|()| stored.advance()).map(|found| !found))
        })?;
        let parts = |rows: &ZSet| Part::of_sorted(env, rows, &layout, &Vec::from_iter(0..columns.len()));

        state.record(&Index::WaitingRows, waiting.clone());
        let first_step = OverriddenFeed { env, node: path.node, parts: parts(&waiting), others: Some(feed) };
        let result = self.collect(&draft, |sink| self.produce(Some(circuit), state, &first_step, sink))?;
        // The table has none of the waiting rows' keys, so every row that the result gains is new.
        let rules =
            ConflictRules { env, table: &table, layout: &table_layout, fail_on_conflict: false, may_drop: true };
        let appended = rules.with_pk(&ZSet::default(), &result)?.appended;

        let mut new = appended.cursor();
        let mut rows = state.before(&Index::WaitingRows)?.cursor();
        let settled = Sorter::collect(env, |settled| {
            while new.advance()? {
                rows.seek(table_layout.key(new.entry()))?;
                while rows.advance()? {
                    settled.push(rows.entry(), -rows.change())?;
                }
            }
            Ok(())
        })?;
        state.record(&Index::WaitingRows, settled.clone());
        let second_step = OverriddenFeed { env, node: path.node, parts: parts(&settled), others: None };
        CircuitStep::new(env, circuit, state, &second_step, true).run(&|_| Ok(()))?;

        let (written, indexes) =
            env.both(state.is_large(), || draft.log(&appended, true), || self.save(Some(circuit), state));
        Ok(Computed { written: written?, ledgers: Vec::new(), indexes: indexes? })
    }
}

/// A feed that gives `parts` to one node. The other nodes read from `others`, or get no rows.
struct OverriddenFeed<'a> {
    env: &'a Env,
    node: NodeId,
    parts: Vec<Part>,
    others: Option<&'a SourceFeed<'a>>,
}

impl Feed for OverriddenFeed<'_> {
    fn push(&self, node: NodeId, source: usize, columns: &[usize], sink: &Sink) -> Result<()> {
        match self.others {
            _ if node == self.node => push_parts(self.env, self.parts.clone(), sink),
            Some(others) => others.push(node, source, columns, sink),
            None => Ok(()),
        }
    }

    fn size(&self, source: usize) -> u64 {
        self.others.map_or(0, |others| others.size(source))
    }
}
