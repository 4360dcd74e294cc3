//! Reading a run whose blocks are damaged but have valid checksums. It may fail, but it must end, and stay in order.

use std::sync::Arc;

use bolero::{check, generator::*};

use super::{
    Cursor, ZSet,
    block::{self, BlockRef, Child},
    merge::merge,
    packed::{PendingColumns, entry_at},
    padded::Padded,
    pages::Pages,
    run::{RunLocation, SortedRun, Tree},
    run_writer::RunWriter,
};
use crate::{Env, Error, Result, SystemClock, damage::damage};

/// Writes blocks of any content.
#[derive(Default)]
struct File(Vec<u8>);

impl File {
    /// Appends a block. `change` may alter it after it is compressed, and before it gets its checksum.
    fn block(&mut self, body: &[u8], change: impl FnOnce(&mut Vec<u8>)) -> BlockRef {
        let mut packed = Vec::new();
        let offset = self.0.len() as u64;
        block::pack(body, true, &mut packed);
        change(&mut packed);
        block::seal(&mut packed, 0, offset);
        self.0.extend(&packed);
        BlockRef(offset, packed.len() as u32)
    }

    fn into_zset(self, root: BlockRef, height: u8) -> ZSet {
        let mut pages = Pages::default();
        let tree = Tree { root, height, entries: 1, bytes: self.0.len() as u64, filters: None };
        pages.extend(&self.0);
        let place = RunLocation::Temporary { blob: Arc::new(pages), start: 0, _reserved: None };
        ZSet { runs: vec![Arc::new(SortedRun { tree, place, samples: Vec::new() })] }
    }
}

/// A leaf of `entries`, which is packed if it can be.
fn leaf(entries: &[Vec<u8>]) -> Vec<u8> {
    let [mut leaf, mut previous, mut next] = <[Padded; 3]>::default();
    let (mut columns, mut can_pack) = (PendingColumns::default(), true);
    for (entry, weight) in entries.iter().zip([1, -1, 1, 1 << 40].into_iter().cycle()) {
        next.splice_exact(0, entry);
        block::write_entry(&mut leaf, next.span(), previous.span().shared_len(next.span()), weight);
        previous.splice(0, next.span());
        can_pack &= columns.try_push(next.span(), weight);
    }
    if can_pack {
        columns.drain_into(&mut leaf);
    }
    leaf.to_vec()
}

/// Ascending entries with two bytes of key. Some are long, and some repeat a byte so that their leaf is compressed.
/// The last six are integers.
fn sample_entries() -> Vec<Vec<u8>> {
    let entry = |n: u8| [&[n / 6, n / 2][..], &[n; 60][..[0, 1, 12, 60][usize::from(n % 4)]]].concat();
    let mut entries = Vec::from_iter((0..18).map(entry).chain((0..6).map(|n| entry_at(&[[n / 2], [n << 40]], 0))));
    entries.sort();
    entries
}

/// The number of blocks in the [`tree`] over [`sample_entries`]: eight leaves, two branches and a root.
const BLOCKS: usize = 11;

/// A tree of three levels over `entries`. The blocks whose numbers are in `damaged` are changed, before or after they
/// are compressed.
fn tree(entries: &[Vec<u8>], damaged: &[usize]) -> ZSet {
    let mut file = File::default();
    let mut numbers = 0..BLOCKS;
    let mut write = |mut body: Vec<u8>| {
        if !damaged.contains(&numbers.next().unwrap()) {
            file.block(&body, |_| {})
        } else if any::<bool>() {
            file.block(&body, damage)
        } else {
            damage(&mut body);
            file.block(&body, |_| {})
        }
    };
    let mut level: Vec<Child> = entries.chunks(3).map(|some| (some[0].clone(), write(leaf(some)))).collect();
    for _ in 0..2 {
        level = level.chunks(4).map(|some| (some[0].0.clone(), write(block::write_branch(some)))).collect();
    }
    file.into_zset(level[0].1, 2)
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

/// Scans, seeks in and merges a run with the `damaged` blocks. Returns whether all of that succeeded.
fn read_run(damaged: &[usize]) -> bool {
    let env = Env::new(Arc::new(SystemClock), 1, 1 << 30);
    let entries = sample_entries();
    let intact = tree(&entries, &[]);
    let run = tree(&entries, damaged);
    let seeks = |scans: bool| {
        let mut cursor = Cursor::new(&run, &intact).scanning(scans);
        let mut targets = entries.iter().step_by(2).chain(entries.iter().rev().step_by(5));
        targets.try_for_each(|target| cursor.seek_from(target, 2).and_then(|()| drain(&mut cursor, target)))
    };
    let keys = || {
        let mut cursor = run.cursor();
        let mut key = None;
        loop {
            let previous = key.clone();
            cursor.next_key(&mut key, |entry| &entry[..entry.len().min(2)])?;
            if key.is_none() {
                return Ok(());
            }
            assert!(key > previous);
        }
    };
    let merged = merge(&env, &run.plus(&intact), RunWriter::in_memory(), |error| panic!("{error}")).map(drop);
    [drain(&mut run.cursor(), &[]), seeks(false), seeks(true), keys(), merged].iter().all(Result::is_ok)
}

#[test]
fn every_single_edit_to_a_block_gives_an_error_or_ascending_entries() {
    assert!(read_run(&[]));
    check!().exhaustive().run(|| {
        read_run(&[(0..BLOCKS).any()]);
    });
}

#[test]
#[ignore = "its cases are random; see CONTRIBUTING.md"]
fn fuzz_runs() {
    check!().run(|| {
        read_run(&[(); 3].map(|()| (0..BLOCKS).any()));
    });
}

#[test]
fn entries_out_of_order_and_impossible_children_are_damage() {
    let is_damaged =
        |run: ZSet| matches!(drain(&mut run.cursor(), &[]), Err(Error::Storage(why)) if why.contains("damaged"));
    let mut file = File::default();
    let root = file.block(&leaf(&[vec![2], vec![1]]), |_| {});
    assert!(is_damaged(file.into_zset(root, 0)));

    let mut file = File::default();
    let root = file.block(&block::write_branch(&[(Vec::new(), BlockRef(0, u32::MAX))]), |_| {});
    assert!(is_damaged(file.into_zset(root, 1)));

    // A reader that did not check the order would visit 128^20 leaves.
    let mut file = File::default();
    let mut root = file.block(&leaf(&[vec![1]]), |_| {});
    for _ in 0..20 {
        root = file.block(&block::write_branch(&vec![(vec![1], root); block::FAN_OUT]), |_| {});
    }
    assert!(is_damaged(file.into_zset(root, 20)));
}
