//! Runs whose blocks are wrong behind sound checksums.

use std::sync::Arc;

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::{
    Cursor, ZSet,
    block::{self, BlockRef, Child},
    merge::merge,
    padded::Padded,
    pages::Pages,
    run::{Place, Run, Tree},
    run_writer::RunWriter,
    tests::random_entry,
};
use crate::{Env, Error, Result, SystemClock, fuzz::mutate};

/// Writes blocks of any content.
#[derive(Default)]
struct File(Vec<u8>);

impl File {
    /// `spoil` may change the block once it is packed.
    fn block(&mut self, body: &[u8], spoil: impl FnOnce(&mut Vec<u8>)) -> BlockRef {
        let mut packed = Vec::new();
        let offset = self.0.len() as u64;
        block::pack(body, true, &mut packed);
        spoil(&mut packed);
        block::seal(&mut packed, 0, offset);
        self.0.extend(&packed);
        BlockRef(offset, packed.len() as u32)
    }

    fn into_sorted(self, root: BlockRef, height: u8) -> ZSet {
        let mut pages = Pages::default();
        let tree = Tree { root, height, entries: 1, bytes: self.0.len() as u64 };
        pages.extend(&self.0);
        let place = Place::Temporary { blob: Arc::new(pages), start: 0, _reserved: None };
        ZSet { runs: vec![Arc::new(Run { tree, place, samples: Vec::new() })] }
    }
}

fn leaf(entries: &[Vec<u8>]) -> Vec<u8> {
    let [mut leaf, mut previous, mut next] = <[Padded; 3]>::default();
    for (entry, weight) in entries.iter().zip([1, -1, 1, 1 << 40].into_iter().cycle()) {
        next.splice_exact(0, entry);
        block::write_entry(&mut leaf, next.span(), previous.span().shared_len(next.span()), weight);
        previous.splice(0, next.span());
    }
    leaf.to_vec()
}

/// A tree of three levels over `entries`. With `spoils`, about two of its blocks are wrong.
fn tree(rng: &mut StdRng, entries: &[Vec<u8>], spoils: bool) -> ZSet {
    let mut file = File::default();
    let mut write = |rng: &mut StdRng, mut body: Vec<u8>| match if spoils { rng.random_range(0..30) } else { u8::MAX } {
        0 => file.block(&body, |packed| mutate::bytes(rng, packed)),
        1 | 2 => {
            mutate::bytes(rng, &mut body);
            file.block(&body, |_| {})
        }
        _ => file.block(&body, |_| {}),
    };
    let mut level: Vec<Child> = entries.chunks(8).map(|some| (some[0].clone(), write(rng, leaf(some)))).collect();
    for _ in 0..2 {
        if spoils && rng.random_bool(0.1) {
            let [from, to] = [(); 2].map(|()| rng.random_range(0..level.len()));
            level[to].1 = level[from].1;
        }
        level = level.chunks(4).map(|some| (some[0].0.clone(), write(rng, block::write_branch(some)))).collect();
    }
    file.into_sorted(level[0].1, if spoils && rng.random_bool(0.03) { rng.random_range(0..5) } else { 2 })
}

/// Reads to the end of the last seek, which must give ascending entries from `from` on.
fn drain(cursor: &mut Cursor, from: &[u8]) -> Result<()> {
    let mut last: Option<Vec<u8>> = None;
    while cursor.advance()? {
        assert!(cursor.entry() >= from && last.as_deref() < Some(cursor.entry()));
        last = Some(cursor.entry().to_vec());
    }
    Ok(())
}

#[test]
fn fuzz_runs() {
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 30);
    let mut rng = StdRng::seed_from_u64(0);
    let mut entries = Vec::from_iter((0..128).map(|_| random_entry(&mut rng)));
    entries.sort();
    entries.dedup();
    let sound = tree(&mut rng, &entries, false);
    drain(&mut sound.cursor(), &[]).unwrap();
    crate::fuzz::run(move |rng| {
        let spoilt = tree(rng, &entries, true);
        let mut targets = Vec::from_iter((0..12).map(|_| random_entry(rng)));
        targets[..8].sort();
        let seeks = |scans: bool| {
            let mut cursor = Cursor::new(&spoilt, &sound).scanning(scans);
            targets.iter().try_for_each(|target| cursor.seek_from(target, 2).and_then(|()| drain(&mut cursor, target)))
        };
        let keys = || {
            let mut cursor = spoilt.cursor();
            let mut key = None;
            loop {
                cursor.next_key(&mut key, |entry| &entry[..entry.len().min(2)])?;
                if key.is_none() {
                    return Ok(());
                }
            }
        };
        let merged = merge(&env, &spoilt.plus(&sound), RunWriter::in_memory(), |error| panic!("{error}")).map(drop);
        [drain(&mut spoilt.cursor(), &[]), seeks(false), seeks(true), keys(), merged].iter().all(Result::is_ok)
    });
}

#[test]
fn entries_out_of_order_and_impossible_children_are_damage() {
    let is_damaged =
        |run: ZSet| matches!(drain(&mut run.cursor(), &[]), Err(Error::Storage(why)) if why.contains("damaged"));
    let mut file = File::default();
    let root = file.block(&leaf(&[vec![2], vec![1]]), |_| {});
    assert!(is_damaged(file.into_sorted(root, 0)));

    let mut file = File::default();
    let root = file.block(&block::write_branch(&[(Vec::new(), BlockRef(0, u32::MAX))]), |_| {});
    assert!(is_damaged(file.into_sorted(root, 1)));

    // Read as it stands, this has 128^20 leaves.
    let mut file = File::default();
    let mut root = file.block(&leaf(&[vec![1]]), |_| {});
    for _ in 0..20 {
        root = file.block(&block::write_branch(&vec![(vec![1], root); block::FAN_OUT]), |_| {});
    }
    assert!(is_damaged(file.into_sorted(root, 20)));
}
