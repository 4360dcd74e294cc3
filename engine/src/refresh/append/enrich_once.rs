//! `append`'s fast path, for an output that has its first source's pk and neither fails on conflicts nor logs them.
//!
//! Once a key is appended, nothing that happens to it matters. So the circuit is shown only the *waiting* rows of the
//! first source, those whose key is not in the table, and a second step takes each row out again as soon as it has been
//! appended. The joins' indexes then hold just the rows that have no match yet: a change to another source costs nothing
//! for the rest, and a row that arrived before its match is still found.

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
    operator::{Feed, Sink, State, Step, push_parts},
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
        // No waiting row's key is stored, so whatever the result gains is new.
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
        Step::new(env, circuit, state, &second_step, true).run(&|_| Ok(()))?;

        let (written, indexes) =
            env.both(state.is_large(), || draft.log(&appended, true), || self.save(Some(circuit), state));
        Ok(Computed { written: written?, ledgers: Vec::new(), indexes: indexes? })
    }
}

/// A feed with other rows for one node.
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
