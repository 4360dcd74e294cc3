//! Rows of integers, which are sorted and stored without being encoded, against a model of their encoded entries.

use std::{fs::File, sync::Arc};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    BackCursor, Cursor, Destination, KeyRange, MergeProgress, PartialMerge, Sorter, ZSet,
    merge::merge_ranges,
    run::{RunLocation, SortedRun},
    run_writer::{MIN_PACKED_ENTRIES, RunWriter},
    spill_failed,
    tests::{Model, drain, store, temporary_folder},
};
use crate::{
    Env, SystemClock, ZBatch,
    row::{KeyColumn, Layout},
};

const EDGES: [i64; 12] = [i64::MIN, -(1 << 56), -257, -193, -192, -1, 0, 191, 192, 256, 1 << 56, i64::MAX];

/// A value for the row with this `number`, from a column of this `kind`.
fn value(kind: u8, number: i64, rng: &mut StdRng) -> Option<i64> {
    Some(match kind {
        0 => number,
        1 => rng.random_range(0..300),
        2 => rng.random_range(-70_000..70_000),
        3 => 1_700_000_000_000_000 + 1_000_000 * rng.random_range(0..500),
        4 => 7,
        5 => *EDGES.choose(rng)?,
        6 if rng.random_ratio(9, 10) => 5,
        6 => rng.random_range(0..1 << 40),
        // The range grows from batch to batch, until the rows no longer fit in a key.
        7 => rng.random_range(0..1 << (number / 600).clamp(1, 62)),
        _ => return (number % 20_000 != 19_999).then_some(number % 3),
    })
}

fn batch(kinds: &[u8], numbers: std::ops::Range<i64>, weights: &[i64], rng: &mut StdRng) -> ZBatch {
    let weights = numbers.clone().map(|_| *weights.choose(rng).unwrap()).collect();
    let mut column = |kind| Arc::new(Int64Array::from_iter(numbers.clone().map(|at| value(kind, at, rng)))) as ArrayRef;
    let rows = RecordBatch::try_from_iter_with_nullable(kinds.iter().map(|kind| ("x", column(*kind), true))).unwrap();
    ZBatch { rows, weights }
}

/// The entries of `batch`, from the encoder's general path: it takes that for a batch with a NULL.
fn add_to_model(model: &mut Model, layout: &Layout, batch: &ZBatch) {
    let with_null = |column: &ArrayRef| arrow::compute::concat(&[column, &Int64Array::new_null(1)]).unwrap();
    let weights = batch.weights.iter().copied().chain([0]).collect();
    let rows = ZBatch::new(layout.schema().clone(), batch.rows.columns().iter().map(with_null).collect(), weights);
    for (entry, weight) in layout.encode(&rows.unwrap()).unwrap().iter() {
        *model.entry(entry.to_vec()).or_default() += weight;
    }
}

/// The sum of `entries` as one run, packed as a large merge would pack it.
fn merged_and_packed(env: &Env, entries: &ZSet) -> ZSet {
    let writer = RunWriter::in_memory().packing_if_large(MIN_PACKED_ENTRIES);
    let sections = merge_ranges(env, entries, entries.split(3, |entry| entry), &writer, spill_failed).unwrap();
    let (pages, tree) = writer.finish(sections).unwrap();
    let place = RunLocation::Temporary { blob: Arc::new(pages), start: 0, _reserved: None };
    ZSet { runs: Vec::from_iter(tree.map(|tree| Arc::new(SortedRun { tree, place, samples: Vec::new() }))) }
}

fn assert_holds(sorted: &ZSet, model: &Model, rng: &mut StdRng, seed: u64) {
    assert!(drain(&mut sorted.cursor(), usize::MAX).into_iter().eq(model.clone()), "seed {seed}");
    let entries = Vec::from_iter(model.keys());
    let mut targets = Vec::from_iter((0..200).filter_map(|_| {
        let entry = *entries.choose(rng)?;
        Some([&entry[..rng.random_range(1..=entry.len())], &[0xFF][..rng.random_range(0..2)]].concat())
    }));
    let ascending = targets.len() / 2;
    targets[..ascending].sort();
    let end = entries.last().map(|last| last.to_vec());
    let mut cursor = sorted.cursor().within(KeyRange { start: Vec::new(), end: end.clone() });
    let mut backwards = BackCursor::new(&ZSet::default(), sorted);
    for target in targets {
        cursor.seek_from(&target, 0).unwrap();
        let wanted = model.range(target.clone()..).filter(|(entry, _)| Some(*entry) != end.as_ref()).take(3);
        assert!(drain(&mut cursor, 3).iter().map(|(entry, weight)| (entry, weight)).eq(wanted), "seed {seed}");
        backwards.seek_before(&target, 0).unwrap();
        let found = backwards.step_back().unwrap().then(|| backwards.entry());
        assert_eq!(found, model.range(..target).next_back().map(|(entry, _)| &entry[..]), "seed {seed}");
    }
}

#[test]
fn rows_of_integers_give_the_entries_of_their_encoding() {
    for seed in 0..80 {
        let mut rng = StdRng::seed_from_u64(seed);
        // The smaller limit makes the sorter spill.
        let env = Env::new(Arc::new(SystemClock), 3, [1 << 20, 1 << 30][rng.random_range(0..2)]);
        let kinds = Vec::from_iter((0..rng.random_range(1..5)).map(|_| rng.random_range(0..9)));
        let weights = *[&[1][..], &[1, -1], &[1, 0, 1 << 40, -3]].choose(&mut rng).unwrap();
        let (mut batches, mut rows) = (Vec::new(), 0);
        while rows < [1, 3000, 40_000][seed as usize % 3] {
            let len = *[1, 100, 1500, 4096].choose(&mut rng).unwrap();
            batches.push(batch(&kinds, rows..rows + len, weights, &mut rng));
            rows += len;
        }
        let key =
            KeyColumn { descending: rng.random_ratio(1, 3), ..KeyColumn::ascending(rng.random_range(0..kinds.len())) };
        let layout = Layout::new(batches[0].rows.schema(), &[key]).unwrap();
        let mut model = Model::new();
        batches.iter().for_each(|batch| add_to_model(&mut model, &layout, batch));
        model.retain(|_, weight| *weight != 0);

        let sorter = Sorter::new(&env);
        env.streamed(batches.iter().map(Ok), |batch| sorter.push_rows(&layout, batch)).unwrap();
        let sorted = sorter.finish().unwrap();
        let folder = temporary_folder();
        for entries in [&sorted, &store(&env, &folder, "run", &sorted), &merged_and_packed(&env, &sorted)] {
            assert_holds(entries, &model, &mut rng, seed);
            let mut decoded = Model::new();
            for batch in sorted.split(3, |entry| entry).into_iter().flat_map(|range| entries.batches(&layout, range)) {
                add_to_model(&mut decoded, &layout, &batch.unwrap());
            }
            decoded.retain(|_, weight| *weight != 0);
            assert!(decoded == model, "seed {seed}");
        }
        drop(sorted);
        assert!(env.reserve(env.memory_limit() / 2).is_some(), "memory is still reserved");
    }
}

#[test]
fn stretches_of_several_runs_give_the_same_rows_as_single_entries() {
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 30);
    let mut rows_in_stretches = 0;
    for seed in 0..24 {
        let mut rng = StdRng::seed_from_u64(seed);
        let kinds = [[1, 0], [4, 2], [1, 1], [6, 3]][seed as usize % 4];
        let large = batch(&kinds, 0..12_000, &[1, 2], &mut rng);
        let layout = Layout::keyed(large.rows.schema(), &[0]).unwrap();
        let sorted = |rows: &ZBatch| {
            let sorter = Sorter::new(&env);
            sorter.push_rows(&layout, rows).unwrap();
            sorter.finish().unwrap()
        };
        // One run cancels some rows of the large one, and one has a NULL and so is not packed.
        let small = [large.slice(0..200).negate(), batch(&[kinds[0], 8], 19_900..20_000, &[1], &mut rng)];
        let before = small.iter().fold(sorted(&large), |all, rows| all.plus(&sorted(rows)));
        let change = sorted(&batch(&kinds, 0..rng.random_range(1..3000), &[1, -1], &mut rng));
        let range = before.split(3, |entry| entry).choose(&mut rng).unwrap().clone();
        let [mut cursor, mut single] = [(); 2].map(|()| Cursor::new(&before, &change).within(range.clone()));
        for (entry, _) in layout.encode(&large.slice(0..12)).unwrap().iter() {
            let prefix = &entry[..rng.random_range(0..=entry.len())];
            [&mut cursor, &mut single].into_iter().for_each(|cursor| cursor.seek(prefix).unwrap());
            while cursor.advance().unwrap() {
                assert!(single.advance().unwrap(), "seed {seed}");
                let [found, wanted] = [&cursor, &single].map(|at| (at.entry(), at.before(), at.change()));
                assert_eq!(found, wanted, "seed {seed}");
                let (is_stored, max_rows) = (cursor.before() != 0, *[0, 2, 1000].choose(&mut rng).unwrap());
                let mut decoder = layout.decoder();
                let Some(weights) = cursor.decode_stretch(&mut decoder, || max_rows).unwrap() else { continue };
                let rows = decoder.finish().unwrap();
                assert!(rows.weights == weights && weights.len() <= max_rows, "seed {seed}");
                for (entry, weight) in layout.encode(&rows).unwrap().iter() {
                    assert!(single.advance().unwrap(), "seed {seed}");
                    let found = if is_stored { (entry, weight, 0) } else { (entry, 0, weight) };
                    assert_eq!(found, (single.entry(), single.before(), single.change()), "seed {seed}");
                }
                rows_in_stretches += weights.len();
            }
            assert!(!single.advance().unwrap(), "seed {seed}");
        }
    }
    assert!(rows_in_stretches > 20_000, "{rows_in_stretches}");
}

#[test]
fn keys_of_every_width_keep_the_order_of_their_rows() {
    let env = Env::new(Arc::new(SystemClock), 2, 1 << 30);
    // These lie on both sides of what a `u64` and a `u128` can hold.
    for (seed, bits) in (0..).zip([[0, 0], [0, 63], [31, 32], [0, 64], [64, 0], [63, 64], [64, 63], [64, 64]]) {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut column = |bits: u32| {
            let span = u64::MAX.unbounded_shr(64 - bits);
            let offsets = (0..20_000).map(|row| [0, span, span, rng.random_range(0..=span)][row % 4]);
            let values = Int64Array::from_iter_values(offsets.map(|offset| i64::MIN.wrapping_add_unsigned(offset)));
            ("x", Arc::new(values) as ArrayRef, true)
        };
        let rows = ZBatch::uniform(RecordBatch::try_from_iter_with_nullable(bits.map(&mut column)).unwrap(), 1);
        let layout = Layout::keyed(rows.rows.schema(), &[0]).unwrap();
        let (sorter, mut model) = (Sorter::new(&env), Model::new());
        for part in [0..1, 1..3, 3..20_000] {
            let is_encoded = sorter.push_rows_returning_entries(&layout, &rows.slice(part.clone())).unwrap().is_some();
            assert_eq!(is_encoded, bits == [64, 64] && part.start > 0, "{bits:?}");
        }
        add_to_model(&mut model, &layout, &rows);
        model.retain(|_, weight| *weight != 0);
        assert_holds(&sorter.finish().unwrap(), &model, &mut rng, seed);
    }
}

#[test]
fn integers_take_few_more_bits_than_their_ranges_need() {
    let mut rng = StdRng::seed_from_u64(1);
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 30);
    let rows = batch(&[1, 0, 3, 4], 0..50_000, &[1], &mut rng);
    let layout = Layout::keyed(rows.rows.schema(), &[0]).unwrap();
    let [direct, encoded] = [(); 2].map(|()| Sorter::new(&env));
    assert!(direct.push_rows_returning_entries(&layout, &rows).unwrap().is_none());
    encoded.push(&layout.encode(&rows).unwrap()).unwrap();
    let encoded = encoded.finish().unwrap();
    // A leaf spans two or three keys. A number takes 16 bits, and a time in whole seconds takes 9.
    let sizes = [direct.finish().unwrap().bytes(), merged_and_packed(&env, &encoded).bytes()];
    assert!(sizes.iter().all(|bytes| 8 * bytes < 30 * 50_000) && encoded.bytes() > 3 * sizes[0], "{sizes:?}");
}

#[test]
fn any_bytes_come_back_from_a_packed_merge() {
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 30);
    let mut rng = StdRng::seed_from_u64(1);
    for seed in 0..300 {
        // These are headers of integers, and bodies that are too long or too short for them.
        let bytes = [0, 0x17, 0x18, 0x1E, 0x1F, 0x20, 0x80, 0xBF, 0xC0, 0xE0, 0xE1, 0xE7, 0xE8, 0xFF];
        let len = rng.random_range(0..12);
        let model = Model::from_iter(
            (0..rng.random_range(1..4)).map(|_| ((0..len).map(|_| *bytes.choose(&mut rng).unwrap()).collect(), 1)),
        );
        let sorted = Sorter::collect(&env, |sorted| model.keys().try_for_each(|entry| sorted.push(entry, 1))).unwrap();
        assert!(drain(&mut merged_and_packed(&env, &sorted).cursor(), usize::MAX).into_iter().eq(model), "case {seed}");
    }
}

#[test]
fn the_filters_of_a_copied_run_hide_no_key_and_rule_most_others_out() {
    let (env, folder) = (Env::new(Arc::new(SystemClock), 2, 1 << 30), temporary_folder());
    let mut rng = StdRng::seed_from_u64(0);
    // The rows of the second kind have a NULL, so their leaves are plain.
    for (number, kinds) in [[2, 4, 1], [2, 4, 8]].iter().enumerate() {
        let rows = batch(kinds, 0..60_000, &[1], &mut rng);
        let layout = Layout::keyed(rows.rows.schema(), &[0, 1]).unwrap();
        let (sorter, mut model) = (Sorter::new(&env), Model::new());
        sorter.push_rows(&layout, &rows).unwrap();
        add_to_model(&mut model, &layout, &rows);
        model.retain(|_, weight| *weight != 0);
        let file = &format!("copy-{number}");
        let out = &mut File::create(folder.locate(file)).unwrap();
        let to = Destination { out, folder: &folder, file, keys: Some(&layout) };
        let run = sorter.finish().unwrap().write(&env, to, 0).unwrap();

        let metered = env.metered();
        let stored = ZSet::open(&metered, &folder, run.as_slice());
        let mut cursor = stored.cursor();
        for key in (-70_000..70_000).step_by(1000) {
            cursor.seek_key(&super::packed::entry_at(&[[key], [8]], 0)).unwrap();
            assert!(!cursor.advance().unwrap());
        }
        assert!(metered.bytes_read() < stored.bytes() / 2, "{} of {}", metered.bytes_read(), stored.bytes());
        // In descending order, no seek can do without the filters.
        for (entry, weight) in model.iter().rev() {
            cursor.seek_key(layout.key(entry)).unwrap();
            assert!(drain(&mut cursor, usize::MAX).contains(&(entry.clone(), *weight)));
        }
    }
}

#[test]
fn a_large_merge_in_pieces_is_packed_and_its_filters_hide_no_key() {
    let (env, folder) = (Env::new(Arc::new(SystemClock), 2, 1 << 30), temporary_folder());
    let column = |values: &mut dyn Iterator<Item = i64>| Arc::new(Int64Array::from_iter_values(values)) as ArrayRef;
    // Each even key has two rows.
    let rows = |numbers: Vec<i64>, weight| {
        let columns =
            [("key", column(&mut numbers.iter().map(|n| n / 2 * 2))), ("n", column(&mut numbers.iter().copied()))];
        ZBatch::uniform(RecordBatch::try_from_iter(columns).unwrap(), weight)
    };
    let count = MIN_PACKED_ENTRIES as i64;
    let (all, removed) = (rows((0..count).collect(), 1), rows((0..count).step_by(3).collect(), -1));
    let layout = Layout::keyed(all.rows.schema(), &[0]).unwrap();
    let stored = |name, batch| {
        let sorter = Sorter::new(&env);
        sorter.push_rows(&layout, batch).unwrap();
        store(&env, &folder, name, &sorter.finish().unwrap())
    };
    let inputs = stored("all", &all).plus(&stored("removed", &removed));

    let (mut progress, mut pieces) = (PartialMerge::default(), 0);
    let merged = loop {
        pieces += 1;
        let file = &format!("piece-{pieces}");
        let out = &mut File::create(folder.locate(file)).unwrap();
        let to = Destination { out, folder: &folder, file, keys: Some(&layout) };
        match progress.advance(&env, &inputs, inputs.bytes() / 4, to).unwrap() {
            MergeProgress::Partial(next) => progress = next,
            MergeProgress::Complete(run) => break ZSet::open(&env, &folder, run.as_slice()),
        }
    };
    // A plain entry of these takes at least seven bytes.
    assert!(pieces > 2 && merged.bytes() < 5 * merged.entries(), "{pieces} pieces, {} bytes", merged.bytes());
    let mut cursor = merged.cursor();
    for key in (0..count).step_by(101) {
        let wanted = rows((key..key + 2).filter(|n| key % 2 == 0 && n % 3 != 0).collect(), 1);
        let wanted = layout.encode(&wanted).unwrap();
        cursor.seek_key(&super::packed::entry_at(&[[key]], 0)).unwrap();
        assert!(
            drain(&mut cursor, 3).iter().map(|(entry, weight)| (&entry[..], *weight)).eq(wanted.iter()),
            "key {key}"
        );
    }
}
