//! The options that every write to a table can carry.

use std::time::Duration;

use ripple_storage::{OnMismatch, Target, manifest::Clustering};

/// The table options that a call has set. `None` means that the call did not mention the option.
#[derive(Debug, Clone, Default)]
pub(crate) struct TableOptions {
    pub pk: Option<Vec<String>>,
    /// `Some(None)` removes the limit.
    pub retain_n: Option<Option<u64>>,
    pub retain_t: Option<Option<Duration>>,
    pub cluster_by: Option<Vec<String>>,
    pub interleave: Option<bool>,
    pub cluster_bits: Option<u32>,
    pub replace_schema: bool,
}

impl TableOptions {
    /// Completes these options from the table's `stored` clustering, when they change how to cluster but name no
    /// columns.
    pub fn adjusting(&self, stored: &Clustering) -> Self {
        if self.cluster_by.is_some() || (self.interleave.is_none() && self.cluster_bits.is_none()) {
            return self.clone();
        }
        Self {
            cluster_by: Some(stored.columns.clone()),
            interleave: self.interleave.or(Some(stored.interleave)),
            cluster_bits: self.cluster_bits.or(stored.bits),
            ..self.clone()
        }
    }

    /// `target` with these options. One that was not given stays as the table has it.
    pub fn apply(&self, target: Target) -> Target {
        let clustered = self.cluster_by.is_some() || self.cluster_bits.is_some();
        Target {
            cast: ripple_planner::cast_as_sql,
            pk: self.pk.clone(),
            retain_runs: self.retain_n,
            retain_micros: self.retain_t.map(|time| time.map(|time| time.as_micros().try_into().unwrap_or(i64::MAX))),
            clustering: clustered.then(|| Clustering {
                columns: self.cluster_by.clone().unwrap_or_default(),
                interleave: self.interleave.unwrap_or(true),
                bits: self.cluster_bits,
            }),
            on_mismatch: if self.replace_schema { OnMismatch::Replace } else { OnMismatch::Evolve },
            ..target
        }
    }

    /// As [`apply`](Self::apply), but an option that was not given is turned off. This is for outputs, whose definition
    /// lists all of their options.
    pub fn define(&self, target: Target) -> Target {
        let Target { retain_runs, retain_micros, clustering, .. } = self.apply(target.clone());
        Target {
            retain_runs: Some(retain_runs.flatten()),
            retain_micros: Some(retain_micros.flatten()),
            clustering: Some(clustering.unwrap_or_default()),
            ..self.apply(target)
        }
    }
}

/// Generates the setters of [`TableOptions`], for a type that holds them in `self.request.options`.
macro_rules! table_options {
    ($($option:ident),+) => { $(table_options!(@$option);)+ };
    (@pk) => {
        /// The primary key. NULL is an ordinary value in it, and a repeat is an [`ErrorKind::Delta`](crate::ErrorKind::Delta).
        pub fn pk(mut self, columns: impl $crate::IntoNames) -> Self {
            self.request.options.pk = Some(columns.into_names());
            self
        }
    };
    (@retention) => {
        /// Keeps the change log of only the newest `runs` runs that changed the table. Current rows are never removed.
        pub fn retain_n(mut self, runs: u64) -> Self {
            self.request.options.retain_n = Some(Some(runs));
            self
        }

        /// Removes the limit that an earlier `retain_n` gave the table.
        pub fn clear_retain_n(mut self) -> Self {
            self.request.options.retain_n = Some(None);
            self
        }

        /// Keeps the change log for only the last `time`. If `retain_n` is set too, the stricter limit applies.
        pub fn retain_t(mut self, time: std::time::Duration) -> Self {
            self.request.options.retain_t = Some(Some(time));
            self
        }

        /// Removes the limit that an earlier `retain_t` gave the table.
        pub fn clear_retain_t(mut self) -> Self {
            self.request.options.retain_t = Some(None);
            self
        }
    };
    (@clustering) => {
        /// Sorts the compacted files by these columns instead of the pk, so that filters on them can skip most of the
        /// data.
        pub fn cluster_by(mut self, columns: impl $crate::IntoNames) -> Self {
            self.request.options.cluster_by = Some(columns.into_names());
            self
        }

        /// Whether several `cluster_by` columns make a Z-order, as by default, or a plain sort.
        pub fn interleave(mut self, interleave: bool) -> Self {
            self.request.options.interleave = Some(interleave);
            self
        }

        /// The bits of the Z-order key, from the number of columns up to 63. By default they follow the table's size.
        pub fn cluster_bits(mut self, bits: u32) -> Self {
            self.request.options.cluster_bits = Some(bits);
            self
        }
    };
    (@replace_schema) => {
        /// Lets the table take on this write's columns, mode and pk where that would otherwise be refused. Rows that
        /// stay are cast, and lose any column that the write lacks. The table's history starts again.
        pub fn replace_schema(mut self, replace: bool) -> Self {
            self.request.options.replace_schema = replace;
            self
        }
    };
}
pub(crate) use table_options;
