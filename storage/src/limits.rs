//! Limits that the writers of tables and indexes share with compaction, and with the check of a manifest.

/// Every stored count or size is below this, so that adding many of them cannot overflow.
pub const MAX_COUNT: u64 = 1 << 48;
/// The greatest number of bits in a Z-order key.
pub const MAX_CLUSTER_BITS: u32 = 63;
/// The rows in a full row group, which is the unit of parallel reads.
pub const ROW_GROUP_ROWS: usize = 1 << 17;
/// The rows in a full file, which is the unit of compaction.
pub const FILE_ROWS: u64 = 1 << 20;

/// About how many bytes of an index one commit merges, if its own change is small. Other upkeep is sized from this too.
/// It is less under a very low memory limit, which suggests a slow machine.
pub fn piece_bytes(env: &crate::Env) -> u64 {
    (env.memory_limit() as u64 / 256).clamp(4 << 10, 1 << 20)
}
