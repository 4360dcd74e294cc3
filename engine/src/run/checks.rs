//! Declaring checks in a run, and choosing those that its commit must evaluate.

use ripple_planner::recipe::TableRef;
use ripple_storage::{
    manifest::{self, Manifest},
    names,
};

use super::PondRun;
use crate::{Check, Error, Purpose, Result, Severity, TableReport, freshness::Freshness};

/// A check that a commit must evaluate.
pub(crate) struct DueCheck {
    pub check: Check,
    /// Each `pond.table` that it reads, directly or through views.
    pub reads: Vec<String>,
    /// One of the Pond's own tables that it reads, and that this run leaves behind the Pond's other tables. The check
    /// is then skipped, because it would compare rows of different moments.
    pub stale_table: Option<String>,
}

impl PondRun {
    /// Stores `check`, to be evaluated at the commit.
    pub fn declare_check(&self, ripple: &str, Check { name, sql, severity }: Check) -> Result<()> {
        let reads = self.named_in(&sql).map_err(|error| error.context(format_args!("check `{name}`")))?;
        let ripple = self.project_ripple(ripple).map(str::to_owned);
        let check = manifest::Check { sql, only_warns: severity == Severity::Warn, reads, ripple };
        let is_repeat = !self.activity.lock().declared_checks.insert(name.clone());
        self.txn.edit(|manifest| {
            if is_repeat && manifest.checks.get(&name).is_some_and(|first| first.sql != check.sql) {
                return Err(Error::build(format!("two different checks are called `{name}`; rename one")));
            }
            manifest.checks.insert(name, check);
            Ok(())
        })
    }

    /// Ends the run's own writes, and returns the checks that were declared in it or that read something that it changed.
    pub fn start_checks(&self) -> Vec<DueCheck> {
        let mut activity = self.activity.lock();
        activity.is_checking = true;
        let declared = std::mem::take(&mut activity.declared_checks);
        let refreshed: Vec<_> = activity.tables.iter().map(|report| report.table.clone()).collect();
        drop(activity);
        self.remove_checks_no_longer_declared(|name| declared.contains(name), &refreshed);

        let pond = self.txn.snapshot();
        let own_pond = |name: &str| names::same(name, self.name()).then(|| pond.clone());
        let mut freshness = Freshness::new(&own_pond);
        let before = self.txn.base().manifest();
        let now = pond.manifest();
        let mut due = Vec::new();
        for (name, stored) in &now.checks {
            let reads = Vec::from_iter(self.through_views(&stored.reads));
            let own = reads.iter().map(|table| TableRef::parse(table)).filter(|table| table.is_in(self.name()));
            let own: Vec<_> = own.map(|reference| reference.table).collect();
            // A check on a dropped table waits until that table is written again.
            let is_affected = self.settings.purpose == Purpose::Write
                && own.iter().any(|table| has_changed(before, now, table))
                && own.iter().all(|table| now.view(table).is_some() || !matches!(pond.table(table), Ok(None)));
            if !declared.contains(name) && !is_affected {
                continue;
            }
            let is_stale = |table: &&str| {
                now.view(table).is_none()
                    && !refreshed.iter().any(|name| names::same(name, table))
                    && freshness.is_behind(&pond, table)
            };
            let stale_table = own.iter().copied().find(is_stale).map(str::to_owned);
            let severity = if stored.only_warns { Severity::Warn } else { Severity::Error };
            due.push(DueCheck { check: Check::query(name, &stored.sql).severity(severity), reads, stale_table });
        }
        due
    }

    /// Removes each check whose Ripple has `refreshed` a table in this run, and has not declared the check again.
    fn remove_checks_no_longer_declared(&self, is_declared: impl Fn(&str) -> bool, refreshed: &[String]) {
        let pond = self.txn.snapshot();
        let manifest = pond.manifest();
        let has_run = |ripple: &String| {
            refreshed.iter().any(|table| manifest.owners.get(table).and_then(|own| own.ripple.as_ref()) == Some(ripple))
        };
        for (name, check) in &manifest.checks {
            if !is_declared(name) && check.ripple.as_ref().is_some_and(has_run) {
                self.txn.edit(|manifest| manifest.remove_check(name));
            }
        }
    }

    /// Takes the entry of a check's hidden `table` out of the run's list of tables.
    pub fn take_report(&self, table: &str) -> Option<TableReport> {
        self.activity.lock().tables.pop_if(|report| report.table == table)
    }
}

/// Whether the table or view `name` differs between two versions of its Pond.
fn has_changed(before: &Manifest, now: &Manifest, name: &str) -> bool {
    before.table(name) != now.table(name) || before.view(name) != now.view(name)
}
