//! How DataFusion's operators share their memory.
//!
//! Its fair pool lets one sort's merge take all that is free. Another sort, such as the other side of a join, is then
//! refused its first batch or its own merge, and fails, since it has nothing to spill. So merges are kept narrow, and the
//! requests that no spill could make room for may overdraw the pool.

use std::{fmt, sync::Arc};

use datafusion::{
    error::Result,
    execution::{
        disk_manager::DiskManagerBuilder,
        memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation},
        runtime_env::{RuntimeEnv, RuntimeEnvBuilder},
    },
};
use ripple_storage::{BATCH_ROWS, Env};

use super::spill::SpillSpace;
use crate::source::BoundPlan;

/// What one partition of a plan needs to sort at a fair speed.
const PARTITION_BYTES: usize = 64 << 20;
/// Below this, an operator that can spill is not asked to.
const MIN_SHARE: usize = 4 << 20;
/// Below this, a merge is never refused. It holds such a share, or the batches of two files.
const MIN_MERGE: usize = 16 << 20;
/// How many spilled files one merge reads at a time.
const FAN_IN: usize = 8;
/// One size serves a whole plan, so smaller batches would let a few huge rows stall the large tables beside them.
const MIN_BATCH_ROWS: usize = 64;

/// DataFusion's memory and spill files.
pub fn resources(env: &Env) -> Result<Arc<RuntimeEnv>> {
    let pool = Pool { fair: FairSpillPool::new(pool_bytes(env)), ceiling: pool_bytes(env).saturating_mul(2) };
    let disk = DiskManagerBuilder::default()
        .with_temp_file_factory(Arc::new(SpillSpace::default()))
        .with_max_spill_merge_fan_in(FAN_IN);
    RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).with_disk_manager_builder(disk).build_arc()
}

/// In how many partitions a plan can sort. With fewer than two, DataFusion would hash every join.
pub fn sorting_partitions(env: &Env) -> usize {
    env.threads().min(pool_bytes(env) / PARTITION_BYTES).max(2)
}

/// The rows in a batch of `bound`'s plan. DataFusion gathers batches by their rows alone, outside its pool.
pub fn batch_rows(bound: &BoundPlan) -> usize {
    bound.sources.values().map(|source| source.view.batch_rows()).min().unwrap_or(BATCH_ROWS).max(MIN_BATCH_ROWS)
}

fn pool_bytes(env: &Env) -> usize {
    (env.memory_limit() / 2).max(PARTITION_BYTES)
}

#[derive(Debug)]
struct Pool {
    fair: FairSpillPool,
    /// How far the larger merges may overdraw it.
    ceiling: usize,
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.fair.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.fair.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let held = reservation.size();
        let may_overdraw = if consumer.can_spill() {
            held < MIN_SHARE
        } else {
            // Nothing but its name tells a merge from a hash table.
            consumer.name().contains("Merge")
                && (held < MIN_MERGE || self.reserved().saturating_add(additional) <= self.ceiling)
        };
        if may_overdraw {
            self.grow(reservation, additional);
            return Ok(());
        }
        self.fair.try_grow(reservation, additional)
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}
