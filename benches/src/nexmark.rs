//! The queries of the Nexmark auction benchmark, maintained while events arrive.

use std::{ops::Range, sync::Arc};

use ripple_engine::{
    Catchment, Purpose, Strategy, TableReport, Verdict, Wait,
    arrow::array::{ArrayRef, TimestampMicrosecondArray},
};

use crate::{
    harness::{Result, bare_query, median, scratch, setting, timed},
    orders::{NamedColumns, ints, mix, rows, texts},
};

/// Each query follows a line `-- NAME`.
const QUERIES: &str = include_str!("../nexmark.sql");

/// Events come in blocks of one person, three auctions and 46 bids.
const AUCTIONS_PER_BLOCK: u64 = 3;
const BIDS_PER_BLOCK: u64 = 46;
const EVENTS_PER_BLOCK: u64 = 1 + AUCTIONS_PER_BLOCK + BIDS_PER_BLOCK;
/// The time between two blocks, which makes 10,000 events a second.
const BLOCK_MICROS: u64 = 5000;
/// Each run takes one second of events.
const BLOCKS_PER_RUN: u64 = 200;
const RUNS: u64 = 7;

/// Runs this benchmark and prints its table.
pub fn run() -> Result<()> {
    let blocks = setting::<u64>("RIPPLE_BENCH_ROWS", 2_000_000)? / EVENTS_PER_BLOCK;
    let (folder, catchment) = scratch(Catchment::options())?;
    let queries = Vec::from_iter(QUERIES.split("-- ").filter_map(|query| query.split_once('\n')));
    append(&catchment, 0..blocks)?;
    let mut times = Vec::new();
    for (name, sql) in &queries {
        let first_build = timed(|| refresh(&catchment, name, sql, Purpose::Write))?.0;
        let bare = timed(|| bare_query(catchment.query(*sql).wait()?, folder.path()))?.0;
        times.push((first_build, bare, Vec::new()));
    }
    let mut loads = Vec::new();
    for first in (0..RUNS).map(|run| blocks + run * BLOCKS_PER_RUN) {
        loads.push(timed(|| append(&catchment, first..first + BLOCKS_PER_RUN))?.0);
        for ((name, sql), (.., runs)) in queries.iter().zip(&mut times) {
            let (time, report) = timed(|| refresh(&catchment, name, sql, Purpose::Write))?;
            if report.strategy != Strategy::Incremental {
                return Err(format!("{name} was not incremental: {report:?}").into());
            }
            runs.push(time);
        }
    }

    let (events, new) = (blocks * EVENTS_PER_BLOCK, BLOCKS_PER_RUN * EVENTS_PER_BLOCK);
    println!("\n{events} events, and then {new} for each run, which take {:.1} ms to load.\n", median(&loads));
    println!("| Query | First build, ms | Bare query, ms | Run, ms | Speed-up |\n|---|--:|--:|--:|--:|");
    for ((name, sql), (first_build, bare, runs)) in queries.iter().zip(times) {
        if refresh(&catchment, name, sql, Purpose::Verify)?.verdict != Some(Verdict::Matches) {
            return Err(format!("{name} differs from its recompute").into());
        }
        println!("| {name} | {first_build:.0} | {bare:.0} | {:.1} | {:.1} |", median(&runs), bare / median(&runs));
    }
    Ok(())
}

/// One whole run of a Pond that holds just this query.
fn refresh(catchment: &Catchment, name: &str, sql: &str, purpose: Purpose) -> Result<TableReport> {
    let pond = catchment.begin(name.replace(' ', "_")).purpose(purpose).wait()?;
    pond.query(sql).merge("result").wait()?;
    Ok(pond.commit().wait()?.tables.remove(0))
}

/// Commits the events of `blocks` to the Pond `nexmark`.
fn append(catchment: &Catchment, blocks: Range<u64>) -> Result<()> {
    let ids = |per_block: u64| blocks.start * per_block..blocks.end * per_block;
    let pond = catchment.begin("nexmark").wait()?;
    pond.append_table("person", rows(ids(1), people)).pk("id").wait()?;
    pond.append_table("auction", rows(ids(AUCTIONS_PER_BLOCK), auctions)).pk("id").wait()?;
    pond.append_table("bid", rows(ids(BIDS_PER_BLOCK), bids)).wait()?;
    Ok(pond.commit().wait().map(drop)?)
}

/// A TIMESTAMP column that is `micros(id)` after the first event.
fn times(ids: &[u64], micros: impl Fn(u64) -> u64) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter_values(
        ids.iter().map(|id| 1_767_225_600_000_000 + micros(*id) as i64),
    ))
}

/// One of the `count` ids up to `newest`, chosen by `random`. Half of the choices fall on the one id that is in fashion.
fn recent(newest: u64, count: u64, random: u64) -> u64 {
    if random.is_multiple_of(2) { newest / 100 * 100 } else { newest.saturating_sub(random / 2 % count) }
}

fn people(ids: &[u64]) -> NamedColumns {
    let states = ["AZ", "CA", "ID", "OR", "WA", "WY"];
    vec![
        ("id", ints(ids, |id| id)),
        ("name", texts(ids, |id| format!("person {}", mix(id, 1) % 100_000))),
        ("city", texts(ids, |id| format!("city {}", mix(id, 2) % 10))),
        ("state", texts(ids, |id| states[mix(id, 3) as usize % states.len()].to_owned())),
        ("date_time", times(ids, |id| id * BLOCK_MICROS)),
    ]
}

fn auctions(ids: &[u64]) -> NamedColumns {
    let opened = |id: u64| id * BLOCK_MICROS / AUCTIONS_PER_BLOCK;
    vec![
        ("id", ints(ids, |id| id)),
        ("item_name", texts(ids, |id| format!("item {:x}", mix(id, 4)))),
        ("seller", ints(ids, |id| recent(id / AUCTIONS_PER_BLOCK, 1000, mix(id, 5)))),
        ("category", ints(ids, |id| 10 + mix(id, 6) % 5)),
        ("date_time", times(ids, opened)),
        ("expires", times(ids, |id| opened(id) + 1 + mix(id, 7) % 400_000)),
    ]
}

fn bids(ids: &[u64]) -> NamedColumns {
    let channel = |id: u64| if mix(id, 11).is_multiple_of(2) { mix(id, 12) % 4 } else { mix(id, 12) % 10_000 };
    let url = |id: u64| format!("https://auction.example/{0:x}/a{0}/b/item.htm?channel_id={0}", channel(id));
    vec![
        ("auction", ints(ids, |id| recent(id / BIDS_PER_BLOCK * AUCTIONS_PER_BLOCK, 100, mix(id, 8)))),
        ("bidder", ints(ids, |id| recent(id / BIDS_PER_BLOCK, 1000, mix(id, 9)))),
        ("price", ints(ids, |id| 100 + ((mix(id, 10) % 100_000_000) >> (mix(id, 13) % 20)))),
        ("channel", texts(ids, |id| format!("channel {}", channel(id)))),
        ("url", texts(ids, url)),
        ("date_time", times(ids, |id| id * BLOCK_MICROS / BIDS_PER_BLOCK)),
    ]
}
