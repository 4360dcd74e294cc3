//! A store in memory that can fail, lose replies, fill up and lose power, as a seed decides. It also serves as the
//! clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind, Write},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use bytes::Bytes;
use rand::{Rng, SeedableRng, rngs::StdRng};
use ripple_engine::{Catchment, CatchmentOptions};
use ripple_storage::{
    Clock, Stamp,
    store::{Blob, Listed, LockAttempt, Store, Upload},
};

#[derive(Debug, Clone)]
pub struct FaultyStore(Arc<Mutex<Disk>>);

#[derive(Debug)]
struct Disk {
    rng: StdRng,
    now: Stamp,
    /// The files that readers see, each with the time when it was written.
    visible: BTreeMap<String, (Bytes, Stamp)>,
    /// The files that are certain to survive a power cut. A deleted file may come back.
    durable: BTreeMap<String, (Bytes, Stamp)>,
    locked: BTreeSet<String>,
    fault: Fault,
    /// The calls that went wrong.
    faults: u64,
    /// Whether deleting a manifest has to wait.
    holds_manifests: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// Each call fails with this chance, before or after it takes effect.
    Flaky(f64),
    /// The disk has this many free bytes. Deleting a file frees more.
    Full(usize),
    /// After this many more calls, every one fails.
    PowerCut(u32),
}

impl FaultyStore {
    pub fn new(seed: u64) -> Self {
        let (visible, durable, locked) = Default::default();
        let rng = StdRng::seed_from_u64(seed);
        let now = 1_800_000_000_000_000;
        let disk = Disk { rng, now, visible, durable, locked, fault: Fault::None, faults: 0, holds_manifests: false };
        Self(Arc::new(Mutex::new(disk)))
    }

    pub fn open(&self, options: CatchmentOptions) -> Catchment {
        ripple_engine::internal::open_store(options, Arc::new(self.clone()), Arc::new(self.clone())).unwrap()
    }

    fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap()
    }

    pub fn set_fault(&self, fault: Fault) {
        self.disk().fault = fault;
    }

    pub fn faults(&self) -> u64 {
        self.disk().faults
    }

    pub fn move_clock(&self, seconds: i64) {
        self.disk().now += seconds * 1_000_000;
    }

    /// Sets whether deleting a manifest has to wait. It waits for at most a minute, so that a test cannot hang.
    pub fn hold_manifests(&self, holds: bool) {
        self.disk().holds_manifests = holds;
    }

    /// Releases every lock, as the death of its holder would.
    pub fn release_locks(&self) {
        self.disk().locked.clear();
    }

    /// The number of files and their size.
    pub fn usage(&self) -> (usize, usize) {
        let disk = self.disk();
        (disk.visible.len(), disk.visible.values().map(|(bytes, _)| bytes.len()).sum())
    }

    /// Simulates a power cut. Each file that was not synced may be complete, missing, cut short, or as it was before.
    pub fn reboot(&self) {
        let Disk { rng, visible, durable, fault, .. } = &mut *self.disk();
        for path in visible.keys().chain(durable.keys()).cloned().collect::<BTreeSet<_>>() {
            let seen = visible.remove(&path);
            let safe = durable.remove(&path);
            // A manifest gets its name only once its bytes are synced.
            let may_tear = seen != safe && !path.ends_with(".json");
            let left = match rng.random_range(0..3) {
                0 if may_tear => seen.map(|(bytes, at)| (bytes.slice(..rng.random_range(0..=bytes.len())), at)),
                0 | 1 => seen,
                _ => safe,
            };
            visible.extend(left.map(|file| (path, file)));
        }
        (*durable, *fault) = (visible.clone(), Fault::None);
    }

    /// Runs `effect`. A fault may stop it from running, or replace its result with an error.
    fn call<T>(&self, effect: impl FnOnce(&mut Disk) -> io::Result<T>) -> io::Result<T> {
        let disk = &mut *self.disk();
        let fails = match &mut disk.fault {
            Fault::Flaky(chance) => disk.rng.random_bool(*chance),
            Fault::PowerCut(0) => return disk.failure("no power"),
            Fault::PowerCut(calls) => {
                *calls -= 1;
                *calls == 0
            }
            Fault::None | Fault::Full(_) => false,
        };
        if !fails {
            return effect(disk);
        }
        if disk.rng.random_bool(0.5) {
            drop(effect(disk));
        }
        disk.failure("no reply")
    }
}

impl Disk {
    fn failure<T>(&mut self, what: &str) -> io::Result<T> {
        self.faults += 1;
        Err(io::Error::other(what.to_owned()))
    }

    fn get(&self, path: &str) -> io::Result<&(Bytes, Stamp)> {
        self.visible.get(path).ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn put(&mut self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let replaced = self.visible.get(path).map_or(0, |(old, _)| old.len());
        if let Fault::Full(room) = &mut self.fault {
            let Some(left) = (*room + replaced).checked_sub(bytes.len()) else {
                self.faults += 1;
                return Err(io::Error::new(ErrorKind::StorageFull, "no space left"));
            };
            *room = left;
        }
        self.visible.insert(path.to_owned(), (Bytes::copy_from_slice(bytes), self.now));
        Ok(())
    }

    fn sync(&mut self, path: &str) -> io::Result<()> {
        self.durable.insert(path.to_owned(), self.get(path)?.clone());
        Ok(())
    }
}

fn listed(name: &str, is_folder: bool, (bytes, modified): &(Bytes, Stamp)) -> Listed {
    Listed { name: name.to_owned(), is_folder, bytes: bytes.len() as u64, modified: *modified, identity: 0 }
}

impl Store for FaultyStore {
    fn open(&self, path: &str) -> io::Result<Arc<dyn Blob>> {
        Ok(Arc::new(Open(self.clone(), self.read(path)?)))
    }

    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.call(|disk| Ok(disk.get(path)?.0.clone()))
    }

    fn stat(&self, path: &str) -> io::Result<Listed> {
        self.call(|disk| Ok(listed(path.rsplit('/').next().unwrap(), false, disk.get(path)?)))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Listed>> {
        self.call(|disk| {
            let inside = disk
                .visible
                .iter()
                .filter_map(|(path, file)| Some((path.strip_prefix(folder)?.strip_prefix('/')?, file)));
            let mut found: Vec<_> =
                inside.map(|(rest, file)| listed(rest.split('/').next().unwrap(), rest.contains('/'), file)).collect();
            found.dedup_by(|a, b| a.name == b.name);
            Ok(found)
        })
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn Upload>> {
        self.call(|disk| disk.put(path, &[]))?;
        Ok(Box::new(Writing(self.clone(), path.to_owned(), Vec::new())))
    }

    fn sync(&self, paths: &[String]) -> io::Result<()> {
        paths.iter().try_for_each(|path| self.call(|disk| disk.sync(path)))
    }

    fn create_new(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.call(|disk| {
            if disk.visible.contains_key(path) { Err(ErrorKind::AlreadyExists.into()) } else { disk.put(path, bytes) }
        })?;
        self.call(|disk| disk.sync(path))
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.call(|disk| disk.put(path, bytes))
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        let start = Instant::now();
        while path.ends_with(".json") && self.disk().holds_manifests {
            assert!(start.elapsed() < Duration::from_secs(60), "something waits for the delete of {path}");
            std::thread::sleep(Duration::from_millis(1));
        }
        self.call(|disk| {
            if let (Some((bytes, _)), Fault::Full(room)) = (disk.visible.remove(path), &mut disk.fault) {
                *room += bytes.len();
            }
            Ok(())
        })
    }

    fn try_lock(&self, path: &str) -> io::Result<LockAttempt> {
        let is_free = self.disk().locked.insert(path.to_owned());
        Ok(if is_free {
            LockAttempt::Acquired(Box::new(Held(self.clone(), path.to_owned())))
        } else {
            LockAttempt::Busy
        })
    }

    fn locate(&self, path: &str) -> String {
        format!("memory/{path}")
    }
}

impl Clock for FaultyStore {
    fn now(&self) -> Stamp {
        let mut disk = self.disk();
        disk.now += 1;
        disk.now
    }

    fn random(&self) -> u64 {
        self.disk().rng.random()
    }
}

#[derive(Debug)]
struct Open(FaultyStore, Bytes);

impl Blob for Open {
    fn read(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let range = offset as usize..offset as usize + len;
        self.0.call(|_| {
            if range.end <= self.1.len() { Ok(self.1.slice(range)) } else { Err(ErrorKind::UnexpectedEof.into()) }
        })
    }
}

struct Writing(FaultyStore, String, Vec<u8>);

impl Write for Writing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.call(|_| self.2.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Writing {
    fn finish(self: Box<Self>) -> io::Result<()> {
        self.0.call(|disk| disk.put(&self.1, &self.2))
    }
}

#[derive(Debug)]
struct Held(FaultyStore, String);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.disk().locked.remove(&self.1);
    }
}
