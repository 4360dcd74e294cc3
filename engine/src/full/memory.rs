//! The memory pool of DataFusion's operators.
//!
//! DataFusion's fair pool lets the merge phase of one sort take all free memory. Another sort, such as the other side
//! of a join, then cannot get memory for its first batch or its own merge, and fails because it has nothing to spill.
//! To prevent that, we limit how many files a merge reads, and let a request exceed the pool when spilling could not
//! help it.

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

/// The memory that one partition of a plan needs to sort at a reasonable speed.
const PARTITION_BYTES: usize = 64 << 20;
/// An operator that holds less than this is never asked to spill.
const MIN_SHARE: usize = 4 << 20;
/// A merge that holds less than this always gets more. It is enough for [`MIN_SHARE`] or for the batches of two files.
const MIN_MERGE: usize = 16 << 20;
/// How many spilled files one merge reads at a time.
const FAN_IN: usize = 8;
/// The smallest batch size. A plan has one size for all tables, so a few very wide rows must not make it tiny.
const MIN_BATCH_ROWS: usize = 64;

/// Creates DataFusion's memory pool and spill space.
pub fn resources(env: &Env) -> Result<Arc<RuntimeEnv>> {
    let pool = Pool { fair: FairSpillPool::new(pool_bytes(env)), ceiling: pool_bytes(env).saturating_mul(2) };
    let disk = DiskManagerBuilder::default()
        .with_temp_file_factory(Arc::new(SpillSpace::default()))
        .with_max_spill_merge_fan_in(FAN_IN);
    RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).with_disk_manager_builder(disk).build_arc()
}

/// The number of partitions for a plan that uses sort-merge joins. With fewer than two, DataFusion would use hash
/// joins.
pub fn sorting_partitions(env: &Env) -> usize {
    env.threads().min(pool_bytes(env) / PARTITION_BYTES).max(2)
}

/// The number of rows in a batch of this plan. It follows the widest source, because DataFusion buffers batches by row
/// count and does not charge them to its pool.
pub fn batch_rows(bound: &BoundPlan) -> usize {
    bound.sources.values().map(|source| source.view.batch_rows()).min().unwrap_or(BATCH_ROWS).max(MIN_BATCH_ROWS)
}

/// The part of the memory limit that DataFusion's pool gets.
fn pool_bytes(env: &Env) -> usize {
    (env.memory_limit() / 2).max(PARTITION_BYTES)
}

/// DataFusion's fair pool, with the exceptions that the module comment describes.
#[derive(Debug)]
struct Pool {
    fair: FairSpillPool,
    /// The total up to which large merges may exceed the fair pool.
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
            // DataFusion gives us only the name to tell a merge from a hash table.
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
