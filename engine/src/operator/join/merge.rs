//! A merge join over the two indexes. It visits the changed keys in order, with a bounded number of rows in memory.

use ripple_planner::circuit::Equality;
use ripple_storage::{
    BATCH_BYTES, BATCH_ROWS,
    index::{Cursor, KeyRange, too_many_copies},
    row::{Decoder, Entries, Layout},
};

use super::{
    LEFT, OutputRules, RIGHT,
    output::{NO_ROW, OutputRows},
};
use crate::{
    Result,
    operator::{Arranged, CircuitStep, Sink},
};

/// Joining this many rows of one key takes about as long as one lookup.
const ROWS_PER_LOOKUP: u64 = 4;
/// A changed row is never expected to have more partners than this.
const MAX_EXPECTED_PARTNERS: u64 = 128;

/// Sends the change of the join to `sink`. Each thread takes a range of keys.
pub fn join(step: &CircuitStep, rules: &OutputRules, inputs: [&Arranged; 2], sink: &Sink) -> Result<()> {
    // Both sides' keys have the same bytes, so either layout can extract them.
    let layout = &inputs[LEFT].layout;
    let (changes, stored) =
        (inputs[LEFT].change.plus(&inputs[RIGHT].change), inputs[LEFT].before.plus(&inputs[RIGHT].before));
    let ranges =
        changes.split_for_work(step.env.threads(), &stored, work_in_lookups(inputs), |entry| layout.key(entry))?;
    for side in [LEFT, RIGHT].into_iter().filter(|_| step.key_filter) {
        inputs[side].before.prefetch(&inputs[1 - side].change, |entry| layout.key(entry))?;
    }
    let join_range = |range: KeyRange| {
        let sides = inputs.map(|input| Side::new(input, &range, step.key_filter));
        let decoders = inputs.map(|input| input.layout.decoder());
        let output = Output {
            rules,
            sink,
            decoders,
            output_rows: OutputRows::default(),
            bytes: 0,
            outer_batch: OuterBatch::default(),
        };
        MergeJoin { rules, layout, sides, output }.run()
    };
    step.env.parallel(ranges, join_range).map(drop)
}

/// About how many lookups would take as long as the join. The more rows one side has for each of the other's, the more
/// partners a changed row of the other has.
fn work_in_lookups([left, right]: [&Arranged; 2]) -> u64 {
    let work = |own: &Arranged, other: &Arranged| {
        let partners = (other.before.entries() / own.before.entries().max(1)).min(MAX_EXPECTED_PARTNERS);
        own.change.entries() * (1 + partners / ROWS_PER_LOOKUP)
    };
    work(left, right) + work(right, left)
}

/// The cursors over one side of the join.
struct Side {
    changes: Cursor,
    /// A cursor over the index and the change together, or `None` if the index is empty.
    all: Option<Cursor>,
    /// The next key with a change.
    next: Option<Vec<u8>>,
}

/// Which of a key's rows to read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RowSubset {
    All,
    /// The rows that changed, with their weights before and after.
    Changed,
    Unchanged,
    /// The rows that changed, with an old weight of 0. This does not read the index. It is enough when the other side
    /// has no change for the key.
    ChangeAlone,
}

impl Side {
    fn new(input: &Arranged, range: &KeyRange, key_filter: bool) -> Self {
        let all = || Cursor::new(&input.before, &input.change).within(range.clone()).scanning(!key_filter);
        Self {
            changes: input.change.cursor().within(range.clone()),
            all: (!input.before.is_empty()).then(all),
            next: None,
        }
    }

    fn seek(&mut self, key: &[u8], subset: RowSubset) -> Result<Reader<'_>> {
        let cursor = self.all.as_mut().filter(|_| subset != RowSubset::ChangeAlone).unwrap_or(&mut self.changes);
        cursor.seek_key(key)?;
        Ok(Reader { cursor, subset })
    }

    /// Returns whether `key` had any row before the change, and whether it has any after. It stops at the first
    /// unchanged row.
    fn presence(&mut self, key: &[u8]) -> Result<[bool; 2]> {
        let cannot_have_had = self.all.is_none();
        let mut rows = self.seek(key, RowSubset::All)?;
        let mut had = false;
        let mut has = false;
        while !(has && (had || cannot_have_had)) && rows.advance()? {
            had = had || rows.cursor.before() > 0;
            has = has || rows.cursor.after() > 0;
        }
        Ok([had, has])
    }
}

/// A cursor that skips the rows outside a [`RowSubset`].
struct Reader<'a> {
    cursor: &'a mut Cursor,
    subset: RowSubset,
}

impl Reader<'_> {
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        while self.cursor.advance()? {
            match (self.subset, self.cursor.change() != 0) {
                (RowSubset::Changed, false) | (RowSubset::Unchanged, true) => {}
                _ => return Ok(true),
            }
        }
        Ok(false)
    }
}

/// One thread's work: the join of one range of keys.
struct MergeJoin<'a> {
    rules: &'a OutputRules<'a>,
    layout: &'a Layout,
    sides: [Side; 2],
    output: Output<'a>,
}

impl MergeJoin<'_> {
    fn run(mut self) -> Result<()> {
        let layout = self.layout;
        let mut key = Vec::new();
        let mut changed = [true; 2];
        loop {
            for (side, _) in self.sides.iter_mut().zip(changed).filter(|(_, changed)| *changed) {
                side.changes.next_key(&mut side.next, |entry| layout.key(entry))?;
            }
            let Some(least) = self.sides.iter().filter_map(|side| side.next.as_ref()).min() else { break };
            key.clone_from(least);
            changed = self.sides.each_ref().map(|side| side.next.as_ref() == Some(&key));
            let can_match = self.rules.can_match(layout, &key);
            if self.rules.pairs && can_match {
                self.pairs(&key, changed)?;
            }
            for side in [LEFT, RIGHT] {
                self.kept_alone(&key, side, changed[side], can_match)?;
            }
            if can_match && self.rules.kept_if_matched == [None; 2] && self.has_no_more_partners(changed) {
                break;
            }
        }
        self.output.flush()
    }

    /// Whether a side that did not change at the last key has no rows after it, so that no more pairs can follow.
    fn has_no_more_partners(&self, changed: [bool; 2]) -> bool {
        // The rows whose key starts with a NULL come last.
        let is_trailing = |entry: &[u8]| {
            self.rules.spec.keys.first().is_some_and(|key| key.equality == Equality::Equal)
                && self.layout.is_null(entry, 0)
        };
        let is_used_up =
            |side: &Side| side.next.is_none() && side.all.as_ref().is_none_or(|all| all.is_exhausted(is_trailing));
        self.sides.iter().zip(changed).any(|(side, changed)| !changed && is_used_up(side))
    }

    /// Emits the pairs in which either row changed. A side is read in full only if the other has a change.
    fn pairs(&mut self, key: &[u8], changed: [bool; 2]) -> Result<()> {
        match changed {
            [true, false] => self.product(key, LEFT, RowSubset::ChangeAlone, RowSubset::All),
            [false, _] => self.product(key, RIGHT, RowSubset::ChangeAlone, RowSubset::All),
            [true, true] => {
                self.product(key, LEFT, RowSubset::Changed, RowSubset::All)?;
                if self.sides[LEFT].all.is_none() {
                    return Ok(());
                }
                self.product(key, RIGHT, RowSubset::Changed, RowSubset::Unchanged)
            }
        }
    }

    /// Pairs the `own` rows of `side`, a batch at a time, with the `others` of the other side.
    fn product(&mut self, key: &[u8], side: usize, own: RowSubset, others: RowSubset) -> Result<()> {
        let [left, right] = &mut self.sides;
        let (outer, inner) = if side == LEFT { (left, right) } else { (right, left) };
        let mut outer = outer.seek(key, own)?;
        while self.output.outer_batch.fill(&mut outer)? {
            let mut inner = inner.seek(key, others)?;
            while inner.advance()? {
                self.output.pair_with_outer_batch(side, inner.cursor)?;
                if inner.cursor.change() == 0 {
                    self.output.pair_with_stretch(side, inner.cursor)?;
                }
            }
        }
        Ok(())
    }

    /// Emits the change to the rows of `side` that are output without a partner (in an outer, semi or anti join).
    /// Unchanged rows are read only when the other side gains its first row of this key, or loses its last.
    fn kept_alone(&mut self, key: &[u8], side: usize, changed: bool, can_match: bool) -> Result<()> {
        let Some(wanted) = self.rules.kept_if_matched[side] else { return Ok(()) };
        let matched = if can_match { self.sides[1 - side].presence(key)? } else { [false; 2] };
        let [was_kept, is_kept] = matched.map(|matched| i64::from(matched == wanted));
        let subset = match (was_kept, is_kept) {
            (1, 1) if changed => RowSubset::ChangeAlone,
            _ if was_kept == is_kept => return Ok(()),
            _ => RowSubset::All,
        };
        let mut rows = self.sides[side].seek(key, subset)?;
        while rows.advance()? {
            let weight = rows.cursor.after() * is_kept - rows.cursor.before() * was_kept;
            self.output.alone(side, rows.cursor.entry(), weight)?;
        }
        Ok(())
    }
}

/// The outer batch of a block nested-loop join: some rows of one key and one side. Each row of the other side is paired
/// with all of them.
#[derive(Default)]
struct OuterBatch {
    /// The rows, each with its weight after the change.
    entries: Entries,
    /// The weight of each row before the change.
    before: Vec<i64>,
    /// The position of each row in its side's decoder, or `NO_ROW` until a pair needs the row.
    decoded: Vec<u32>,
}

impl OuterBatch {
    /// Takes the next batch of `rows`, and says whether there were any.
    fn fill(&mut self, rows: &mut Reader) -> Result<bool> {
        self.entries.clear();
        self.before.clear();
        while self.entries.len() < BATCH_ROWS && self.entries.size() < BATCH_BYTES && rows.advance()? {
            self.entries.push(rows.cursor.entry(), rows.cursor.after());
            self.before.push(rows.cursor.before());
        }
        self.decoded.clear();
        self.decoded.resize(self.entries.len(), NO_ROW);
        Ok(!self.entries.is_empty())
    }
}

/// Collects output rows into batches.
struct Output<'a> {
    rules: &'a OutputRules<'a>,
    sink: &'a Sink<'a>,
    decoders: [Decoder; 2],
    output_rows: OutputRows,
    /// The size of `output_rows`, in bytes.
    bytes: usize,
    outer_batch: OuterBatch,
}

impl Output<'_> {
    /// Pairs each row of the outer batch, which belongs to `side`, with the current row of `other`.
    #[inline]
    fn pair_with_outer_batch(&mut self, side: usize, other: &Cursor) -> Result<()> {
        let mut other_row = NO_ROW;
        for at in 0..self.outer_batch.entries.len() {
            let after = i128::from(self.outer_batch.entries.weight(at)) * i128::from(other.after());
            let weight = after - i128::from(self.outer_batch.before[at]) * i128::from(other.before());
            if weight == 0 {
                continue;
            }
            let entry = self.outer_batch.entries.get(at);
            if self.outer_batch.decoded[at] == NO_ROW {
                self.outer_batch.decoded[at] = decode(&mut self.decoders[side], entry)?;
            }
            if other_row == NO_ROW {
                other_row = decode(&mut self.decoders[1 - side], other.entry())?;
            }
            self.output_rows.push(
                side,
                self.outer_batch.decoded[at],
                other_row,
                weight.try_into().map_err(|_| too_many_copies())?,
            );
            if self.flush_if_full(entry.len() + other.entry().len())? {
                other_row = NO_ROW;
            }
        }
        Ok(())
    }

    /// Does the same for the unchanged rows that follow the current one of `other`, if they can be decoded together.
    #[inline]
    fn pair_with_stretch(&mut self, side: usize, other: &mut Cursor) -> Result<()> {
        let outer = &self.outer_batch.entries;
        let (first_row, row_bytes) = (self.decoders[1 - side].len() as u32, other.entry().len());
        let bytes_for_each = outer.size() + outer.len() * row_bytes;
        let room = || {
            ((BATCH_ROWS - self.output_rows.len()) / outer.len())
                .min((BATCH_BYTES - self.bytes) / bytes_for_each.max(1))
        };
        let Some(weights) = other.decode_stretch(&mut self.decoders[1 - side], room)? else { return Ok(()) };
        let OuterBatch { entries, before, decoded } = &mut self.outer_batch;
        for ((entry, after), (before, decoded)) in entries.iter().zip(before.iter().zip(decoded)) {
            if *decoded == NO_ROW {
                *decoded = decode(&mut self.decoders[side], entry)?;
            }
            for (other_row, weight) in (first_row..).zip(&weights) {
                let weight = weight.checked_mul(after - before).ok_or_else(too_many_copies)?;
                self.output_rows.push(side, *decoded, other_row, weight);
            }
        }
        self.flush_if_full(weights.len() * bytes_for_each).map(drop)
    }

    /// Adds a row of `side` with no partner.
    fn alone(&mut self, side: usize, entry: &[u8], weight: i64) -> Result<()> {
        if weight != 0 {
            self.output_rows.push(side, decode(&mut self.decoders[side], entry)?, NO_ROW, weight);
            self.flush_if_full(entry.len())?;
        }
        Ok(())
    }

    #[inline]
    fn flush_if_full(&mut self, added_bytes: usize) -> Result<bool> {
        self.bytes += added_bytes;
        let is_full = self.output_rows.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES;
        if is_full {
            self.flush()?;
        }
        Ok(is_full)
    }

    fn flush(&mut self) -> Result<()> {
        let (left, right) = (self.decoders[LEFT].finish()?, self.decoders[RIGHT].finish()?);
        self.bytes = 0;
        self.outer_batch.decoded.fill(NO_ROW);
        (self.sink)(self.output_rows.finish(self.rules, [&left.rows, &right.rows])?)
    }
}

/// Adds `entry` to `decoder`, and returns its position there.
#[inline]
fn decode(decoder: &mut Decoder, entry: &[u8]) -> Result<u32> {
    decoder.push(entry, 1)?;
    Ok(decoder.len() as u32 - 1)
}
