//! A Catchment in an object store. `tests/acceptance/bucket.py` does the same against a real S3 server.

use std::{
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use ripple_engine::{
    Catchment, CatchmentOptions, ErrorKind, How, Pond, Strategy, Wait,
    object_store::{
        CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
        PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, memory::InMemory, path::Path,
    },
};

use crate::support::{Lake, assert_refused, outcome, try_lines};

#[derive(Debug, Default)]
struct Quirky {
    objects: InMemory,
    ignores_conditions: bool,
    /// Whether the put of a manifest succeeds but reports `AlreadyExists`, as a retry after a lost reply does.
    loses_replies: AtomicBool,
    took_parts: AtomicBool,
    refuses_deletes: AtomicBool,
    delete_calls: AtomicUsize,
    /// The reads that are under way, and the most that have been.
    reading: AtomicUsize,
    most_reading: AtomicUsize,
}

impl fmt::Display for Quirky {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("quirky")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Quirky {
    async fn put_opts(&self, at: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let options = if self.ignores_conditions { PutMode::Overwrite.into() } else { options };
        if self.loses_replies.load(Relaxed) && at.extension() == Some("json") {
            self.objects.put_opts(at, payload.clone(), options.clone()).await?;
        }
        self.objects.put_opts(at, payload, options).await
    }

    async fn put_multipart_opts(&self, at: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.took_parts.store(true, Relaxed);
        self.objects.put_multipart_opts(at, options).await
    }

    async fn get_opts(&self, at: &Path, options: GetOptions) -> Result<GetResult> {
        self.most_reading.fetch_max(self.reading.fetch_add(1, Relaxed) + 1, Relaxed);
        if options.range.is_some() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.reading.fetch_sub(1, Relaxed);
        self.objects.get_opts(at, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.delete_calls.fetch_add(1, Relaxed);
        if self.refuses_deletes.load(Relaxed) {
            let refusal =
                || ripple_engine::object_store::Error::Generic { store: "quirky", source: "AccessDenied".into() };
            return paths.map(move |_| Err(refusal())).boxed();
        }
        self.objects.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}

fn open(store: &Arc<Quirky>, options: CatchmentOptions) -> Lake {
    Lake::over(options.open_object_store(store.clone(), "team/lake").wait().unwrap())
}

fn uncached() -> CatchmentOptions {
    Catchment::options().cache_limit(0)
}

async fn join(pond: &Pond) -> ripple_engine::Result<()> {
    pond.trickle("src.line").join(pond.trickle("src.item"), "k", How::Inner).merge("out").pk("id").await.map(drop)
}

#[test]
fn a_small_run_makes_the_same_few_requests_at_any_size_and_fetches_ranges_when_cold() {
    let [small, large] = [100, 40_000].map(|lines| {
        let store = Arc::default();
        let cache = tempfile::tempdir().unwrap();
        // Each call acts as a new process, which shares only the cache folder with the others.
        let process = || open(&store, Catchment::options().cache_folder(cache.path()));
        process().merge(
            "line",
            "id",
            &format!("SELECT range AS id, range // 10 AS k, md5(range::VARCHAR) AS x FROM range({lines})"),
        );
        process().merge("item", "k", &format!("SELECT range AS k, 0 AS price FROM range({})", lines / 10));
        process().run("out", join);
        [true, false].map(|is_warm| {
            process().upsert("item", &format!("SELECT 5 AS k, {} AS price", 1 + u8::from(is_warm)));
            if !is_warm {
                std::fs::remove_dir_all(&cache).unwrap();
            }
            let report = process().run("out", join);
            assert_eq!(outcome(&report), (Strategy::Incremental, None, 10, 10));
            report.requests.unwrap()
        })
    });
    assert!(small[0] == large[0] && large[0] <= 12, "warm: {small:?}, {large:?}");
    assert!(large[1] > large[0] && large[1] <= large[0] + 6, "cold: {large:?}");
}

#[test]
fn a_cold_run_fetches_scattered_keys_side_by_side() {
    let store = Arc::new(Quirky::default());
    let process = || open(&store, uncached().threads(1));
    process().merge("line", "id", "SELECT range AS id, range // 10 AS k, md5(range::VARCHAR) AS x FROM range(60000)");
    process().merge("item", "k", "SELECT range AS k, 0 AS price FROM range(6000)");
    process().run("out", join);
    process().upsert("item", "SELECT range * 1000 AS k, 1 AS price FROM range(6)");
    store.most_reading.store(0, Relaxed);
    assert_eq!(outcome(&process().run("out", join)), (Strategy::Incremental, None, 60, 60));
    assert!(store.most_reading.load(Relaxed) > 1);
}

#[test]
fn a_store_that_ignores_conditional_puts_is_refused_before_any_write() {
    let store = Arc::new(Quirky { ignores_conditions: true, ..Quirky::default() });
    assert_refused(open(&store, uncached()).catchment.begin("src").wait(), ErrorKind::Storage, &["conditional puts"]);
    let objects: Vec<_> = store.list(None).try_collect().wait().unwrap();
    assert!(objects.iter().all(|object| object.size == 0));
}

#[test]
fn a_lost_reply_is_told_apart_from_a_lost_race() {
    let store = Arc::new(Quirky::default());
    let lake = open(&store, uncached().wait_for_turn(Duration::ZERO));
    let [winner, loser] = [1, 2].map(|id| {
        let pond = lake.catchment.begin("src").wait().unwrap();
        pond.append_table("t", lake.rows(&format!("SELECT {id} AS id"))).wait().unwrap();
        pond
    });
    store.loses_replies.store(true, Relaxed);
    assert_eq!(winner.commit().wait().unwrap().version, 1);
    assert_refused(loser.commit().wait(), ErrorKind::Conflict, &[]);
    assert_eq!(lake.read("FROM src.t"), ["1"]);
}

#[test]
fn a_large_file_goes_up_in_parts() {
    let store = Arc::new(Quirky::default());
    let random: Vec<i64> = (0..1_000_000).map(|_| rand::random()).collect();
    let column = Arc::new(ripple_engine::arrow::array::Int64Array::from(random.clone())) as _;
    let rows =
        ripple_engine::arrow::array::RecordBatch::try_from_iter([("a", Arc::clone(&column)), ("b", column)]).unwrap();
    open(&store, uncached()).run("src", async |pond| pond.write_table("t", rows).await);
    assert!(store.took_parts.load(Relaxed));
    assert_eq!(open(&store, uncached()).read("SELECT max(b) FROM src.t"), [random.iter().max().unwrap().to_string()]);
}

fn objects_ending_in(store: &Quirky, extension: &str) -> Vec<Path> {
    let objects: Vec<_> = store.list(None).try_collect().wait().unwrap();
    objects.into_iter().map(|object| object.location).filter(|path| path.extension() == Some(extension)).collect()
}

fn cached_in(folder: &Lake) -> CatchmentOptions {
    Catchment::options().cache_folder(folder.root())
}

#[test]
fn checking_files_reads_the_bucket_and_not_the_cache() {
    let store = Arc::new(Quirky::default());
    let cache = Lake::new();
    let lake = open(&store, cached_in(&cache));
    lake.merge("t", "id", "SELECT 1 AS id");
    let file = objects_ending_in(&store, "parquet").remove(0);
    store.delete(&file).wait().unwrap();
    assert_refused(
        lake.catchment.check_files("src").wait(),
        ErrorKind::Storage,
        &[file.filename().unwrap(), "missing"],
    );
}

#[test]
fn damaged_bytes_do_not_stay_in_the_cache() {
    let store = Arc::new(Quirky::default());
    open(&store, uncached()).merge("t", "id", "SELECT range AS id, md5(range::VARCHAR) AS x FROM range(2000)");
    let file = objects_ending_in(&store, "parquet").remove(0);
    let sound = store.get(&file).wait().unwrap().bytes().wait().unwrap().to_vec();
    let flipped = |at: usize| [&sound[..at], &[!sound[at]], &sound[at + 1..]].concat();
    for damaged in [flipped(20), flipped(sound.len() - 20), sound[..sound.len() / 2].to_vec()] {
        let cache = Lake::new();
        let reader = open(&store, cached_in(&cache));
        store.put(&file, damaged.into()).wait().unwrap();
        assert_refused(try_lines(reader.rows("FROM src.t")), ErrorKind::Storage, &["damaged"]);
        assert!(cache.files("").is_empty());
        store.put(&file, sound.clone().into()).wait().unwrap();
        assert_eq!(reader.read("FROM src.t").len(), 2000);
    }
}

#[test]
fn garbage_goes_in_bulk_and_leaves_the_cache_too() {
    let store = Arc::new(Quirky::default());
    let cache = Lake::new();
    let lake = open(&store, cached_in(&cache));
    for n in 0..120 {
        lake.run("src", async |pond| pond.set_note("n", n.to_string()));
    }
    for id in 0..5 {
        lake.merge("t", "id", &format!("SELECT {id} AS id"));
    }
    store.delete_calls.store(0, Relaxed);
    assert!(lake.catchment.compact("src").grace(Duration::ZERO).wait().unwrap().deleted_files > 30);
    assert_eq!(store.delete_calls.load(Relaxed), 2);
    assert_eq!(
        cache.files("").len(),
        objects_ending_in(&store, "parquet").len() + objects_ending_in(&store, "idx").len()
    );
}

#[test]
#[cfg(unix)]
fn a_machine_that_only_reads_drops_its_copies_of_replaced_files_after_an_hour() {
    let store = Arc::new(Quirky::default());
    let cache = Lake::new();
    let writer = open(&store, uncached());
    let reader = open(&store, cached_in(&cache));
    for id in 0..3 {
        writer.run("src", async |pond| pond.write_table("t", writer.rows(&format!("SELECT {id} AS id"))).await);
        assert_eq!(reader.read("FROM src.t"), [id.to_string()]);
    }
    assert_eq!(cache.files("").len(), 3);
    for folder in std::fs::read_dir(cache.root()).unwrap() {
        let earlier = std::time::SystemTime::now() - Duration::from_secs(3601);
        std::fs::File::open(folder.unwrap().path()).unwrap().set_modified(earlier).unwrap();
    }
    assert_eq!(reader.read("FROM src.t"), ["2"]);
    assert_eq!(cache.files("").len(), 1);
}

#[test]
fn a_refused_delete_fails_a_compaction_and_is_a_warning_after_a_run() {
    let store = Arc::new(Quirky { refuses_deletes: true.into(), ..Quirky::default() });
    let warnings = Arc::new(Mutex::new(String::new()));
    let heard = warnings.clone();
    let lake =
        open(&store, uncached().grace(Duration::ZERO).on_warning(move |text| heard.lock().unwrap().push_str(text)));
    for id in 0..16 {
        lake.merge("t", "id", &format!("SELECT {id} AS id"));
    }
    assert!(warnings.lock().unwrap().contains("AccessDenied"));
    assert_refused(lake.catchment.compact("src").wait(), ErrorKind::Storage, &["cannot delete", "AccessDenied"]);
}

#[test]
fn a_gap_in_the_manifests_is_refused() {
    let store = Arc::new(Quirky::default());
    let lake = open(&store, uncached());
    let head = Path::from("team/lake/ponds/src/HEAD");
    lake.merge("t", "id", "SELECT 1 AS id");
    let old_head = store.get(&head).wait().unwrap().bytes().wait().unwrap();
    lake.upsert("t", "SELECT 2 AS id");
    lake.upsert("t", "SELECT 3 AS id");
    store.put(&head, old_head.into()).wait().unwrap();
    assert_eq!(lake.read("FROM src.t").len(), 3);
    store.delete(&objects_ending_in(&store, "json")[1]).wait().unwrap();
    assert_refused(lake.catchment.begin("src").wait(), ErrorKind::Storage, &["broken"]);
}

#[test]
fn an_overtaken_writer_does_not_rely_on_the_order_in_which_manifests_are_deleted() {
    let store = Arc::new(Quirky::default());
    let lake = open(&store, uncached().wait_for_turn(Duration::ZERO));
    lake.merge("t", "id", "SELECT 1 AS id");
    let overtaken = lake.catchment.begin("src").wait().unwrap();
    overtaken.set_note("n", "stale").unwrap();
    lake.upsert("t", "SELECT 2 AS id");
    lake.upsert("t", "SELECT 3 AS id");
    store.delete(&objects_ending_in(&store, "json")[1]).wait().unwrap();
    assert_refused(overtaken.commit().wait(), ErrorKind::Conflict, &[]);
}
