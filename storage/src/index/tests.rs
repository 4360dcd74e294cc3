use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    array::Int64Array,
    datatypes::{DataType, Field, Schema},
};
use rand::{Rng, SeedableRng, rngs::StdRng};

use super::{Index, IndexWriter, Sorter};
use crate::{
    Env, Staging, SystemClock, ZBatch,
    row::Layout,
    store::{Folder, LocalStore},
};

fn temporary_staging() -> (tempfile::TempDir, Staging) {
    let root = tempfile::tempdir().unwrap();
    let folder = Folder::new(Arc::new(LocalStore::new(root.path())), "pond");
    (root, Staging::new(folder, 1, 1, 1))
}

/// Writes `index` with the entries of `sorter` added.
fn add(env: &Env, staging: &Staging, index: &Index, sorter: Sorter, keys: Option<&Layout>) -> Index {
    let writer = IndexWriter::new(env, staging);
    let index = writer.add(index, &sorter.finish().unwrap(), keys).unwrap();
    writer.finish().unwrap();
    index
}

#[test]
fn a_stored_index_is_the_sum_of_its_changes_in_few_runs() {
    let mut rng = StdRng::seed_from_u64(1);
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 30);
    let (_root, staging) = temporary_staging();
    let mut index = Index::default();
    let mut model = BTreeMap::<Vec<u8>, i64>::new();
    for _ in 0..60 {
        let sorter = Sorter::new(&env);
        for _ in 0..200 {
            let entry = StdRng::seed_from_u64(rng.random_range(0..5000)).random::<[u8; 32]>();
            let weight = [1, 1, -1, 300][rng.random_range(0..4)];
            sorter.collector().push(&entry, weight).unwrap();
            *model.entry(entry.to_vec()).or_default() += weight;
        }
        index = add(&env, &staging, &index, sorter, None);
        assert!(index.files().count() <= 8);
    }
    model.retain(|_, weight| *weight != 0);
    let mut cursor = index.open(&env, staging.folder()).unwrap().cursor();
    let stored = std::iter::from_fn(|| cursor.advance().unwrap().then(|| (cursor.entry().to_vec(), cursor.change())));
    assert_eq!(Vec::from_iter(stored), Vec::from_iter(model));
}

#[test]
fn large_merges_go_in_pieces_and_filters_hide_no_key() {
    let mut rng = StdRng::seed_from_u64(2);
    let env = Env::new(Arc::new(SystemClock), 2, 1 << 20);
    let (_root, staging) = temporary_staging();
    let schema = Schema::new(vec![Field::new("key", DataType::Int64, true)]);
    let layout = Layout::keyed(Arc::new(schema), &[0]).unwrap();
    let key = |number: i64| {
        let rows = ZBatch::new(layout.schema().clone(), vec![Arc::new(Int64Array::from(vec![number]))], vec![1].into());
        layout.encode(&rows.unwrap()).unwrap().get(0).to_vec()
    };
    let mut index = Index::default();
    let mut model = BTreeMap::<Vec<u8>, i64>::new();
    let (mut rounds_merging, mut most_read) = (0, 0);
    for round in 0..400 {
        let sorter = Sorter::new(&env);
        for _ in 0..if round == 0 { 20_000 } else { 100 } {
            let entry =
                [key(rng.random_range(0..50_000)), vec![rng.random_range(0..3); 1], key(round % 3).repeat(9)].concat();
            let weight = [1, 1, -1][rng.random_range(0..3)];
            sorter.collector().push(&entry, weight).unwrap();
            *model.entry(entry).or_default() += weight;
        }
        let metered = env.metered();
        index = add(&metered, &staging, &index, sorter, Some(&layout));
        index = serde_json::from_value(serde_json::to_value(index).unwrap()).unwrap();
        rounds_merging += u32::from(index.is_merging());
        most_read = most_read.max(metered.bytes_read());

        let mut cursor = index.open(&env, staging.folder()).unwrap().cursor();
        let mut numbers = Vec::from_iter((0..60).map(|_| rng.random_range(0..50_000)));
        numbers[..40].sort_unstable();
        for key in numbers.into_iter().map(key) {
            cursor.seek_key(&key).unwrap();
            let found =
                std::iter::from_fn(|| cursor.advance().unwrap().then(|| (cursor.entry().to_vec(), cursor.change())));
            let wanted = model.range(key.clone()..).take_while(|(entry, _)| entry.starts_with(&key));
            assert!(
                found.eq(wanted.map(|(entry, weight)| (entry.clone(), *weight)).filter(|(_, weight)| *weight != 0))
            );
        }
    }
    assert!(rounds_merging > 10 && most_read < index.bytes() / 3, "{rounds_merging}, {most_read} of {}", index.bytes());
    assert!(index.runs.len() < 16 && index.runs.iter().any(|run| run.files().count() > 1), "{index:?}");
}

#[test]
fn a_lookup_skips_the_runs_that_lack_its_key() {
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 30);
    let (_root, staging) = temporary_staging();
    let schema = Schema::new(["key", "value"].map(|name| Field::new(name, DataType::Int64, true)).to_vec());
    let layout = Layout::keyed(Arc::new(schema), &[0]).unwrap();
    let rows = |keys: Vec<i64>| {
        let values = Int64Array::from_iter_values(keys.iter().map(|_| rand::random()));
        let weights = vec![1; keys.len()].into();
        ZBatch::new(layout.schema().clone(), vec![Arc::new(Int64Array::from(keys)), Arc::new(values)], weights).unwrap()
    };
    let [unfiltered, filtered] = [None, Some(&layout)].map(|keys| {
        let mut index = Index::default();
        // The first run has the keys below 0, and the second has the even keys from there on.
        for numbers in [Vec::from_iter(-200_000..0), Vec::from_iter((0..100_000).step_by(2))] {
            let sorter = Sorter::new(&env);
            sorter.push(&layout.encode(&rows(numbers)).unwrap()).unwrap();
            index = add(&env, &staging, &index, sorter, keys);
        }
        let metered = env.metered();
        let mut cursor = index.open(&metered, staging.folder()).unwrap().cursor();
        for (key, _) in layout.encode_keys(&rows(Vec::from_iter((1..100_000).step_by(400)))).unwrap().iter() {
            cursor.seek_key(key).unwrap();
            assert!(!cursor.advance().unwrap());
        }
        metered.bytes_read()
    });
    assert!(3 * filtered < unfiltered, "{filtered} against {unfiltered}");
}
