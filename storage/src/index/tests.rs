use std::{collections::BTreeMap, sync::Arc};

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::{Index, IndexWriter, Sorter};
use crate::{
    Env, Staging, SystemClock,
    store::{Folder, LocalStore},
};

#[test]
fn a_stored_index_is_the_sum_of_its_changes_in_few_runs() {
    let root = tempfile::tempdir().unwrap();
    let mut rng = StdRng::seed_from_u64(1);
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 30);
    let staging = Staging::new(Folder::new(Arc::new(LocalStore::new(root.path())), "pond"), 1, 1, 1);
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
        let writer = IndexWriter::new(&env, &staging);
        index = writer.add(&index, &sorter.finish().unwrap()).unwrap();
        writer.finish().unwrap();
        assert!(index.files().count() <= 8);
    }
    model.retain(|_, weight| *weight != 0);
    let mut cursor = index.open(&env, staging.folder()).unwrap().cursor();
    let stored = std::iter::from_fn(|| cursor.advance().unwrap().then(|| (cursor.entry().to_vec(), cursor.change())));
    assert_eq!(Vec::from_iter(stored), Vec::from_iter(model));
}
