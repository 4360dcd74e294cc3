//! What an executor's tasks share: threads, memory, open stores and planned jobs.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use ripple_storage::{Env, Stores, Ticket, store::Store};

use super::{
    job::Job,
    task::{self, TaskIo},
};
use crate::{CatchmentOptions, Error, ErrorKind, Result, cluster::Log};

/// How many planned jobs are cached.
const KEPT_JOBS: usize = 16;

/// Runs the tasks of one executor.
pub struct Worker {
    env: Env,
    options: CatchmentOptions,
    log: Log,
    stores: Mutex<HashMap<String, Arc<dyn Store>>>,
    /// The cached jobs with their serialised instructions, newest first.
    jobs: Mutex<VecDeque<(Vec<u8>, Arc<Job>)>>,
}

impl Worker {
    pub fn new(env: Env, options: CatchmentOptions, log: Log) -> Self {
        Self { env, options, log, stores: Mutex::default(), jobs: Mutex::default() }
    }

    /// Runs one task of stage `number` of the job that `ticket` names.
    pub fn run(&self, ticket: &Ticket, number: usize, task_io: &dyn TaskIo) -> Result<()> {
        let run = || {
            let env = &self.env.metered();
            // The instructions are deleted when their run ends. Reading them for every task stops what remains of a
            // failed job.
            let (instructions, staging) = ticket.redeem(env, self)?;
            let job = self.job(&instructions)?;
            let lacking = || Error::new(ErrorKind::Storage, format!("a job has no stage {number}"));
            let stage = job.stages.get(number).ok_or_else(lacking)?;
            let table = job.table.full_name();
            let label = &job.circuit.nodes[stage.head()].label;
            (self.log)(&format!("{table}: a task of stage {} of {} ({label})", number + 1, job.stages.len()));
            task::run(env, &staging, &job, stage, task_io)
        };
        run().inspect_err(|error| (self.log)(&format!("a task failed: {error}")))
    }

    /// The planned job for `instructions`, from the cache if possible.
    fn job(&self, instructions: &[u8]) -> Result<Arc<Job>> {
        let mut jobs = self.jobs.lock();
        if let Some((_, job)) = jobs.iter().find(|(known, _)| known == instructions) {
            return Ok(job.clone());
        }
        let job = Arc::new(Job::read(instructions, self)?);
        jobs.push_front((instructions.to_vec(), job.clone()));
        jobs.truncate(KEPT_JOBS);
        Ok(job)
    }
}

impl Stores for Worker {
    fn at(&self, address: &str) -> ripple_storage::Result<Arc<dyn Store>> {
        let mut stores = self.stores.lock();
        if let Some(store) = stores.get(address) {
            return Ok(store.clone());
        }
        let store = self.options.store_at(address.as_ref());
        let store = store.map_err(|error| ripple_storage::Error::Storage(format!("an executor {error}")))?;
        Ok(stores.entry(address.to_owned()).or_insert(store).clone())
    }
}
