//! Limits that both the writers of tables and the check of a manifest rely on.

/// Every stored count or size is below this, so that adding many of them cannot overflow.
pub const MAX_COUNT: u64 = 1 << 48;
/// The greatest number of bits in a Z-order key.
pub const MAX_CLUSTER_BITS: u32 = 63;
/// The rows in a full row group, which is the unit of parallel reads.
pub const ROW_GROUP_ROWS: usize = 1 << 17;
/// The rows in a full file, which is the unit of compaction.
pub const FILE_ROWS: u64 = 1 << 20;
