//! A table's history: the net change since a position, and its rows at an earlier time.

use super::{Part, TableView, files::TallyBuilder};
use crate::{
    Env, Error, Result, Stamp,
    index::ZSet,
    manifest::{Mode, Position, Segment, Tally},
};

/// The net change to a table since some position. No two of its rows cancel.
#[derive(Debug, Clone)]
pub struct Changes {
    view: TableView,
    since: Stamp,
    /// The sorted sum of the changes. It is `None` if no rows can cancel, and they are then read directly from the log.
    net: Option<ZSet>,
    tally: Tally,
}

impl TableView {
    /// Whether the log holds every change from `position` to this version.
    pub fn reaches(&self, env: &Env, position: Position) -> Result<bool> {
        let Position { stamp, identity, erased, .. } = position;
        let is_same_table = identity == self.position().identity && erased == self.table.erased;
        if self.table.mode == Mode::Plain || !is_same_table || stamp < self.table.horizon {
            return Ok(false);
        }
        // A stamp that this table never had comes from a commit that was lost, or from before a backup was restored.
        match self.table.log.iter().find(|segment| stamp <= segment.last) {
            _ if stamp == self.table.horizon => Ok(true),
            Some(segment) if stamp == segment.last => Ok(true),
            Some(segment) if stamp >= segment.first => Ok(self.stamps(env, segment)?.contains(&stamp)),
            _ => Ok(false),
        }
    }

    /// The stamps of the runs in `segment`, oldest first.
    pub(crate) fn stamps(&self, env: &Env, segment: &Segment) -> Result<Vec<Stamp>> {
        match segment.files.last() {
            Some(file) if segment.runs > 1 => self.reader(env, file).stamps(),
            _ => Ok(vec![segment.last]),
        }
    }

    /// The net change after `since`, which the log must [reach](Self::reaches).
    pub fn changes(&self, env: &Env, since: Stamp) -> Result<Changes> {
        let segments: Vec<_> = self.table.log.iter().filter(|segment| segment.last > since).collect();
        let are_whole_segments = segments.iter().all(|segment| segment.first > since);
        let one_run = segments.iter().map(|segment| segment.runs).sum::<u64>() <= 1;
        let only_adds = self.table.mode == Mode::Append && segments.iter().all(|segment| segment.tally.removed == 0);
        if are_whole_segments && (one_run || only_adds) {
            let tally = segments.iter().map(|segment| segment.tally).sum();
            return Ok(Changes { view: self.clone(), since, net: None, tally });
        }
        let net = Part::sort(env, self.scan(env, &self.all_columns()).log(since), &self.layout()?, 1)?;
        Changes::of_sorted(self.clone(), net)
    }

    /// The change that takes it back to its rows at `time`, which its log must reach.
    pub fn undo(&self, env: &Env, time: Stamp) -> Result<ZSet> {
        Part::sort(env, self.scan(env, &self.all_columns()).log(time), &self.layout()?, -1)
    }

    /// `columns` of the rows that it held at `time`: the current rows with the later changes undone.
    pub fn rows_as_of(&self, env: &Env, time: Stamp, columns: &[usize]) -> Result<Vec<Part>> {
        if time >= self.table.changed() {
            return Ok(self.scan(env, columns).current());
        }
        self.check_history(time)?;
        Ok(Part::of_sorted(env, &self.sorted_rows(env)?.plus(&self.undo(env, time)?), &self.layout()?, columns))
    }

    /// The error for a table whose log removes a row that the table did not hold. The first release could write such a
    /// log when a function gave different values on another machine.
    pub(crate) fn inconsistent(&self) -> Error {
        Error::Inconsistent(format!(
            "`{}` has logged the removal of a row that it did not hold; run its Pond with --no-ivm to repair it",
            self.full_name()
        ))
    }

    /// Fails unless its rows at `time` can still be read.
    pub fn check_history(&self, time: Stamp) -> Result<()> {
        if time >= self.table.horizon {
            return Ok(());
        }
        let name = self.full_name();
        let asked = show_time(time);
        let oldest = show_time(self.table.horizon);
        Err(Error::Invalid(format!(
            "`{name}` has no history for {asked}; its oldest retained version is from {oldest}"
        )))
    }
}

/// `stamp` as a time for a message.
pub(crate) fn show_time(stamp: Stamp) -> impl std::fmt::Display {
    chrono::DateTime::from_timestamp_micros(stamp).unwrap_or_default()
}

impl Changes {
    /// The change `net`, whose entries are in the layout of `view`.
    pub(super) fn of_sorted(view: TableView, net: ZSet) -> Result<Self> {
        let tally = TallyBuilder::of(&net, &view.layout()?)?;
        Ok(Self { since: view.table.changed(), view, net: Some(net), tally })
    }

    /// How many rows it adds, removes and touches.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// Reads `columns` of its rows, in parts that can be read in parallel.
    pub fn parts(&self, env: &Env, columns: &[usize]) -> Result<Vec<Part>> {
        Ok(match &self.net {
            Some(net) => Part::of_sorted(env, net, &self.view.layout()?, columns),
            None => self.view.scan(env, columns).log(self.since),
        })
    }

    /// Its rows, in the order of the table's layout.
    pub fn sorted(&self, env: &Env) -> Result<ZSet> {
        let sort = || Part::sort(env, self.parts(env, &self.view.all_columns())?, &self.view.layout()?, 1);
        self.net.clone().map_or_else(sort, Ok)
    }
}
