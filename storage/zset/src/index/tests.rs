use std::{collections::BTreeMap, fs::File, io, sync::Arc};

use rand::{Rng, SeedableRng, rngs::StdRng};
use tempfile::TempDir;

use super::{BackCursor, Cursor, Destination, Sorter, ZSet};
use crate::{
    Env, Error, SystemClock,
    blob::{Blob, BlobFolder},
    row::Entries,
};

pub(super) type Model = BTreeMap<Vec<u8>, i64>;

/// Two bytes of key, then a payload that is sometimes long and often shares a prefix with its neighbours'.
fn random_entry(rng: &mut StdRng) -> Vec<u8> {
    let mut entry = vec![[0, 1, 7, 255][rng.random_range(0..4)], rng.random_range(200..=255)];
    entry.extend(std::iter::repeat_n(9, [0, 0, 11, 30, 600][rng.random_range(0..5)]));
    entry.extend((0..rng.random_range(0..4)).map(|_| rng.random_range(0..3u8)));
    entry
}

fn random_change(env: &Env, rng: &mut StdRng, len: usize) -> (ZSet, Model) {
    let sorter = Sorter::new(env);
    let mut model = Model::new();
    for _ in 0..len {
        let entry = random_entry(rng);
        let weight = [1, 1, -1, 300][rng.random_range(0..4)];
        sorter.collector().push(&entry, weight).unwrap();
        *model.entry(entry).or_default() += weight;
    }
    model.retain(|_, weight| *weight != 0);
    (sorter.finish().unwrap(), model)
}

pub(super) fn drain(cursor: &mut Cursor, max_entries: usize) -> Vec<(Vec<u8>, i64)> {
    let mut seen = Vec::new();
    while seen.len() < max_entries && cursor.advance().unwrap() {
        seen.push((cursor.entry().to_vec(), cursor.after()));
    }
    seen
}

#[derive(Debug)]
struct Folder {
    files: TempDir,
    is_remote: bool,
}

impl BlobFolder for Folder {
    fn open(&self, file: &str) -> io::Result<Arc<dyn Blob>> {
        Ok(Arc::new(File::open(self.locate(file))?))
    }

    fn locate(&self, file: &str) -> String {
        self.files.path().join(file).display().to_string()
    }

    fn is_remote(&self) -> bool {
        self.is_remote
    }
}

/// A folder that counts as remote, so that small runs are compressed too.
pub(super) fn temporary_folder() -> Arc<dyn BlobFolder> {
    Arc::new(Folder { files: tempfile::tempdir().unwrap(), is_remote: true })
}

/// Writes `entries` to `file` as one run, and opens that.
pub(super) fn store(env: &Env, folder: &Arc<dyn BlobFolder>, file: &str, entries: &ZSet) -> ZSet {
    let mut out = File::create(folder.locate(file)).unwrap();
    let run = entries.write(env, Destination { out: &mut out, folder, file, keys: None }, 0).unwrap();
    ZSet::open(env, folder, run.as_slice())
}

#[test]
fn seeks_in_any_order_agree_with_a_btree() {
    for seed in 0..6 {
        let mut rng = StdRng::seed_from_u64(seed);
        // The smaller limit makes the sorter spill.
        let env = Env::new(Arc::new(SystemClock), 1, [64 << 10, 1 << 30][seed as usize % 2]);
        let (sorted, model) = random_change(&env, &mut rng, [1, 300, 20_000][seed as usize % 3]);
        let mut cursor = sorted.cursor();
        assert_eq!(drain(&mut cursor, usize::MAX), Vec::from_iter(model.clone()));

        let mut targets: Vec<_> = (0..300).map(|_| random_entry(&mut rng)).collect();
        targets[..200].sort();
        for target in targets {
            for _ in 0..rng.random_range(1..3) {
                let prefix = rng.random_range(0..=2);
                let max_entries = rng.random_range(0..30);
                cursor.seek_from(&target, prefix).unwrap();
                let wanted = model.range(target.clone()..).take_while(|(entry, _)| entry[..prefix] == target[..prefix]);
                let wanted: Vec<_> = wanted.take(max_entries).map(|(entry, weight)| (entry.clone(), *weight)).collect();
                assert_eq!(drain(&mut cursor, max_entries), wanted, "seed {seed}");
            }
        }
    }
}

#[test]
fn ranges_and_keys_cover_every_entry_once() {
    let mut rng = StdRng::seed_from_u64(7);
    let (sorted, model) = random_change(&Env::new(Arc::new(SystemClock), 1, 1 << 30), &mut rng, 20_000);
    let ranges = sorted.split(3, |entry| &entry[..2]);
    assert_eq!(ranges.len(), 3);
    let mut seen = Vec::new();
    for range in ranges {
        let mut cursor = sorted.cursor().within(range);
        let mut key = None;
        cursor.next_key(&mut key, |entry| &entry[..2]).unwrap();
        while let Some(current) = &key {
            cursor.seek(current).unwrap();
            seen.extend(drain(&mut cursor, usize::MAX));
            cursor.seek(current).unwrap();
            drain(&mut cursor, [0, 3, usize::MAX][rng.random_range(0..3)]);
            cursor.next_key(&mut key, |entry| &entry[..2]).unwrap();
        }
    }
    assert_eq!(seen, Vec::from_iter(model));
}

/// Entries of each kind that the sorter handles differently: short, with a long common prefix, often repeated, and
/// long.
fn sorter_entry(kind: u64, number: u64) -> Vec<u8> {
    let bytes = number.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes();
    match kind {
        0 => bytes[..1 + number as usize % 8].to_vec(),
        1 if !number.is_multiple_of(1000) => {
            [b"a long start that all of them have/", &bytes[..3], &[0; 9][..number as usize % 9]].concat()
        }
        1 => bytes[..1].to_vec(),
        2 => [&[(number % 3) as u8; 20][..], &bytes[..usize::from(number.is_multiple_of(10))]].concat(),
        _ => [&number.to_be_bytes()[..], &[7; 90]].concat(),
    }
}

#[test]
fn a_large_sort_on_several_threads_is_stored_whole() {
    for (kind, memory_limit) in (0..4).flat_map(|kind| [(kind, 8 << 20), (kind, 128 << 20)]) {
        let folder = temporary_folder();
        let env = Env::new(Arc::new(SystemClock), 3, memory_limit);
        let sorter = Sorter::new(&env);
        let count = if kind == 2 { 400_000 } else { 120_000 };
        let entry = |number: u64| (sorter_entry(kind, number), [1, -1, 1, 5, 1, 1, 1][number as usize % 7]);
        let push = |share: u64| {
            let mut collector = sorter.collector();
            (share..count).step_by(4).map(entry).try_for_each(|(entry, weight)| collector.push(&entry, weight))
        };
        env.parallel(vec![0, 1, 2, 3], push).unwrap();
        let sorted = sorter.finish().unwrap();
        let mut model = Model::new();
        (0..count).map(entry).for_each(|(entry, weight)| *model.entry(entry).or_default() += weight);
        model.retain(|_, weight| *weight != 0);
        assert!(sorted.runs.len() == 1 || kind > 1 || memory_limit < 128 << 20, "kind {kind} made several runs");

        // The second change is merged with the first, which is stored by then.
        let mut stored = ZSet::default();
        for copies in [1, 2] {
            stored = store(&env, &folder, &copies.to_string(), &stored.plus(&sorted));
            let mut cursor = stored.cursor();
            let wanted = model.iter().map(|(entry, weight)| (entry.clone(), copies * weight));
            assert!(drain(&mut cursor, usize::MAX).into_iter().eq(wanted), "kind {kind}");
            for entry in model.keys().rev().step_by(37) {
                cursor.seek(entry).unwrap();
                assert!(cursor.advance().unwrap() && cursor.entry() == entry, "kind {kind}");
            }
        }
        drop(sorted);
        assert!(env.reserve(memory_limit / 2).is_some(), "memory is still reserved");
    }
}

#[test]
fn on_a_local_disk_only_the_start_of_a_run_is_not_compressed() {
    let env = Env::new(Arc::new(SystemClock), 2, 1 << 30);
    let entry = |number: u32| [&number.to_be_bytes()[..], &[7; 1020]].concat();
    let entries =
        Sorter::collect(&env, |all| (0..32 << 10).try_for_each(|number| all.push(&entry(number), 1))).unwrap();
    for (is_remote, mebibytes) in [(true, 0..2), (false, 16..18)] {
        let folder: Arc<dyn BlobFolder> = Arc::new(Folder { files: tempfile::tempdir().unwrap(), is_remote });
        let stored = store(&env, &folder, "run", &entries);
        assert!(mebibytes.contains(&(stored.bytes() >> 20)), "{}", stored.bytes());
        assert!(drain(&mut stored.cursor(), usize::MAX) == drain(&mut entries.cursor(), usize::MAX));
    }
}

#[test]
fn any_flipped_bit_or_lost_tail_is_lost_state() {
    let folder = temporary_folder();
    let mut rng = StdRng::seed_from_u64(2);
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 30);
    let stored = store(&env, &folder, "run", &random_change(&env, &mut rng, 300).0);
    let path = folder.locate("run");
    let intact = std::fs::read(&path).unwrap();
    for round in 0..200 {
        let mut bytes = intact.clone();
        let at = rng.random_range(0..intact.len());
        if round % 4 == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1 << rng.random_range(0..8)
        }
        std::fs::write(&path, bytes).unwrap();
        let mut cursor = stored.cursor();
        let failure = std::iter::repeat_with(|| cursor.advance()).find(|step| !matches!(step, Ok(true)));
        assert!(matches!(failure, Some(Err(Error::StateLost(_)))), "byte {at}: {failure:?}");
    }
}

#[test]
fn stepping_back_agrees_with_a_btree() {
    for seed in 0..6 {
        let mut rng = StdRng::seed_from_u64(seed);
        let env = Env::new(Arc::new(SystemClock), 1, [64 << 10, 1 << 30][seed as usize % 2]);
        let (before, old) = random_change(&env, &mut rng, [1, 300, 20_000][seed as usize % 3]);
        let (change, changed) = random_change(&env, &mut rng, 100);
        let mut model: BTreeMap<_, _> = old.into_iter().map(|(entry, weight)| (entry, (weight, 0))).collect();
        changed.into_iter().for_each(|(entry, weight)| model.entry(entry).or_default().1 = weight);

        let mut cursor = BackCursor::new(&store(&env, &temporary_folder(), "index", &before), &change);
        for _ in 0..100 {
            let end = random_entry(&mut rng);
            let prefix = &end[..rng.random_range(0..=2)];
            cursor.seek_before(&end, prefix.len()).unwrap();
            let earlier = model.range(..end.clone()).rev().take_while(|(entry, _)| entry.starts_with(prefix));
            for (entry, weights) in earlier {
                assert!(cursor.step_back().unwrap(), "seed {seed}");
                assert_eq!((cursor.entry(), (cursor.before(), cursor.change())), (entry.as_slice(), *weights));
            }
            assert!(!cursor.step_back().unwrap(), "seed {seed}");
        }
    }
}

/// Batches that are in order become sections as they are, and entries that often repeat are added up before the sort.
#[test]
fn batches_of_any_kind_add_up() {
    for seed in 0..8 {
        let mut rng = StdRng::seed_from_u64(seed);
        let env = Env::new(Arc::new(SystemClock), 3, [1 << 20, 1 << 30][seed as usize % 2]);
        let mut model = Model::new();
        let mut batches = Vec::new();
        for number in 0..if seed < 4 { 60u32 } else { 500 } {
            let mut batch = Entries::default();
            let start = if rng.random_ratio(1, 8) { rng.random_range(0..120_000) } else { number * 2000 };
            let is_sorted = seed < 4 && rng.random_ratio(9, 10);
            for at in 0..2000 {
                let (entry, weight) =
                    if is_sorted { (start + at, 1) } else { (rng.random_range(0..3000), rng.random_range(-1..3)) };
                batch.push(&entry.to_be_bytes(), weight);
                *model.entry(entry.to_be_bytes().to_vec()).or_default() += weight;
            }
            batches.push(batch);
        }
        model.retain(|_, weight| *weight != 0);
        let sorter = Sorter::new(&env);
        env.streamed(batches.iter().map(Ok), |batch| sorter.push(batch)).unwrap();
        let folder = temporary_folder();
        let stored = store(&env, &folder, "run", &sorter.finish().unwrap());
        assert!(drain(&mut stored.cursor(), usize::MAX).into_iter().eq(model), "seed {seed}");
        assert!(env.reserve(env.memory_limit() / 2).is_some(), "memory is still reserved");
    }
}
