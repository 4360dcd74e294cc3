//! Manifests with valid checksums and wrong content. Opening, reading or writing such a Pond may fail, but never panic.

use std::{ops::Range, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use arrow::{
    array::{ArrayRef, Decimal128Array, Int64Array, ListArray, RecordBatch, StringArray, StructArray},
    datatypes::Int32Type,
};
use bolero::{check, generator::*};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Checks, Clock, Env, Error, Part, Result, Snapshot, Stamp, TableView, TableWriter, Target, Transaction, Write,
    ZBatch,
    chain::manifest_file,
    compact,
    manifest::{Clustering, FORMAT},
    store::{LocalStore, Store},
};

const TABLES: [(&str, Write); 4] =
    [("keyed", Write::Upsert), ("clustered", Write::Upsert), ("appended", Write::Append), ("plain", Write::Overwrite)];

/// A clock that never moves, so that every test builds the same Pond.
#[derive(Debug)]
struct FixedClock;

impl Clock for FixedClock {
    fn now(&self) -> Stamp {
        1 << 50
    }

    fn random(&self) -> u64 {
        1 << 60
    }
}

/// A Pond on disk, whose newest manifest the tests replace.
struct Pond {
    env: Env,
    store: Arc<dyn Store>,
    intact: Snapshot,
    _root: TempDir,
}

fn rows(ids: Range<i64>) -> RecordBatch {
    let tags = ListArray::from_iter_primitive::<Int32Type, _, _>(ids.clone().map(|id| Some([Some(id as i32), None])));
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from_iter_values(ids.clone()))),
        ("name", Arc::new(StringArray::from_iter_values(ids.clone().map(|id| format!("{id} of {ids:?}"))))),
        ("price", Arc::new(Decimal128Array::from_iter_values(ids.clone().map(i128::from)))),
        ("more", Arc::new(StructArray::try_from(vec![("tags", Arc::new(tags) as ArrayRef)]).unwrap())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn write(env: &Env, txn: &Transaction, (name, write): (&str, Write), ids: Range<i64>) -> Result<()> {
    let rows = rows(ids);
    let stored = txn.snapshot().table(name)?;
    let mut target = Target::new(name, write.mode(), rows.schema());
    if stored.is_none() {
        target.pk = (write == Write::Upsert).then(|| vec!["id".into()]);
        target.retain_runs = Some(Some(3));
        target.retain_micros = Some(Some(1000));
        let columns = vec!["price".into(), "name".into()];
        target.clustering = (name == "clustered").then_some(Clustering { columns, interleave: true, bits: Some(8) });
    }
    let writer = TableWriter::open(env, txn.staging(), stored.as_ref(), &target, write, Checks::Indexed)?;
    writer.push(ZBatch::uniform(rows, 1))?;
    let table = writer.finish()?.view.table().clone();
    txn.edit(|manifest| manifest.tables.insert(name.into(), table));
    Ok(())
}

impl Pond {
    /// A Pond with a table of each kind. They have bases, merged segments and pending segments.
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let env = Env::new(Arc::new(FixedClock), 1, 1 << 30);
        let store = Arc::new(LocalStore::new(root.path())) as _;
        for round in 0..5 {
            let txn = Transaction::begin(&env, &store, "pond", None).unwrap();
            for table in TABLES {
                write(&env, &txn, table, 2 * round..2 * round + 4).unwrap();
                if round == 2 {
                    compact::compact_table(&env, &txn, table.0).unwrap();
                }
            }
            txn.commit(Value::Null).unwrap();
        }
        Self { intact: Snapshot::latest(&store, "pond").unwrap(), env, store, _root: root }
    }

    fn json(&self) -> Value {
        serde_json::to_value(self.intact.manifest()).unwrap()
    }

    /// Replaces the newest manifest by `bytes`, and starts a transaction from it.
    fn begin(&self, bytes: &[u8]) -> Result<Transaction> {
        let file = self.intact.folder().path(&manifest_file(self.intact.manifest().version));
        self.store.overwrite(&file, bytes).unwrap();
        Transaction::begin(&self.env, &self.store, "pond", None)
    }

    /// Reads, writes and compacts every table that differs from the intact Pond. Any of that may return an error.
    fn exercise(&self, txn: &Transaction) {
        let env = &self.env;
        let base = txn.base();
        let drain = |parts: Vec<Part>| parts.iter().flat_map(Part::read).try_for_each(|batch| batch.map(drop));
        compact::policy::has_paused(self.intact.manifest(), base.manifest(), Duration::ZERO);
        for (name, table) in &base.manifest().tables {
            let intact = self.intact.table(name).unwrap();
            if intact.as_ref().is_some_and(|intact| intact.table() == table) {
                continue;
            }
            let view = TableView::new(base.folder().clone(), name, table.clone());
            let columns = view.all_columns();
            let earlier = self.intact.manifest().stamp - 3;
            let position = crate::manifest::Position { stamp: earlier, ..view.position() };
            let _ = [
                view.check_files(env),
                table.key_index.as_ref().map_or(Ok(()), |index| index.check(env, base.folder())),
                drain(view.scan(env, &columns).current()),
                view.rows_as_of(env, earlier, &columns).and_then(drain),
                view.reaches(env, position).and_then(|_| view.changes(env, earlier)?.sorted(env).map(drop)),
                TABLES.iter().filter(|known| known.0 == name).try_for_each(|known| write(env, txn, *known, 7..13)),
                compact::upkeep(env, txn).map(drop),
                compact::compact_table(env, txn, name),
            ];
        }
    }
}

fn with_checksum(pond: &[u8]) -> Vec<u8> {
    [format!(r#"{{"format":{FORMAT},"crc":{},"pond":"#, crc32fast::hash(pond)).as_bytes(), pond, b"}"].concat()
}

/// The JSON pointers of the value at `pointer` and of everything inside it.
fn pointers_under(root: &Value, pointer: &str) -> Vec<String> {
    let children: Vec<String> = match root.pointer(pointer) {
        Some(Value::Array(items)) => (0..items.len()).map(|at| at.to_string()).collect(),
        Some(Value::Object(fields)) => fields.keys().cloned().collect(),
        _ => Vec::new(),
    };
    let inner = children.iter().flat_map(|child| pointers_under(root, &format!("{pointer}/{child}")));
    inner.chain([pointer.to_owned()]).collect()
}

/// Values of the same kind as `value` that are likely to break an assumption.
fn replacements(value: &Value) -> Vec<Value> {
    match value {
        Value::Null | Value::Number(_) => vec![json!(0), json!(1u64 << 40), json!(u64::MAX), json!(i64::MIN)],
        Value::Bool(flag) => vec![json!(!flag)],
        Value::String(_) => ["..", "ID", "ledger", "BLOB"].map(Value::from).into(),
        Value::Array(items) => {
            vec![json!([]), items.iter().rev().cloned().collect(), json!([&items[..], &items[..]].concat())]
        }
        Value::Object(_) => vec![Value::Null],
    }
}

/// Replaces `edits` values under `pointer` in the manifest, and uses the Pond if that manifest is accepted.
fn use_edited_manifest(pond: &AssertUnwindSafe<Pond>, pointer: &str, edits: usize) {
    let mut json = pond.json();
    for _ in 0..edits {
        let places = pointers_under(&json, pointer);
        let value = json.pointer_mut(places.pick()).unwrap();
        *value = replacements(value).pick().clone();
    }
    if let Ok(txn) = pond.begin(&with_checksum(json.to_string().as_bytes())) {
        pond.exercise(&txn);
    }
}

#[test]
fn no_single_edit_to_a_table_in_the_manifest_causes_a_panic() {
    let pond = AssertUnwindSafe(Pond::new());
    check!().exhaustive().run(|| use_edited_manifest(&pond, "/tables/clustered", 1));
}

#[test]
#[ignore = "its cases are random; see CONTRIBUTING.md"]
fn fuzz_manifests() {
    let pond = AssertUnwindSafe(Pond::new());
    check!().run(|| use_edited_manifest(&pond, "", (1..4usize).any()));
}

#[test]
fn a_manifest_with_a_valid_checksum_and_impossible_values_is_damaged() {
    let pond = Pond::new();
    let changed = |pointer: &str, value: Value| {
        let mut json = pond.json();
        *json.pointer_mut(pointer).unwrap() = value;
        pond.begin(&with_checksum(json.to_string().as_bytes()))
    };
    for (pointer, value) in [
        ("/stamp", json!(i64::MAX)),
        ("/committed", json!(i64::MIN)),
        ("/tables", json!({"../other": pond.json()["tables"]["plain"]})),
        ("/tables/keyed/columns/1/name", json!("id")),
        ("/tables/keyed/columns/1/name", json!("_duckstring_d")),
        ("/tables/keyed/columns/2/type", json!({"DECIMAL": [200, 0]})),
        ("/tables/keyed/columns/3/type", json!({"STRUCT": []})),
        ("/tables/keyed/base/0/rows", json!(u64::MAX)),
        ("/tables/keyed/log/0/runs", json!(u64::MAX)),
        ("/tables/keyed/log/1/first", json!(0)),
        ("/tables/clustered/clustering/bits", json!(65)),
    ] {
        let message = changed(pointer, value).map(drop).unwrap_err().to_string();
        assert!(message.contains("is damaged"), "{pointer}: {message}");
    }
    // The manifest's check cannot see that this size is wrong. The reader must notice before it allocates the memory.
    let txn = changed("/tables/plain/base/0/bytes", json!(1u64 << 46)).unwrap();
    let checked = txn.base().table("plain").unwrap().unwrap().check_files(&pond.env);
    assert!(matches!(&checked, Err(Error::Storage(why)) if why.contains("cut short")), "{checked:?}");
}

#[test]
fn what_a_later_release_added_is_refused_and_never_dropped() {
    let pond = Pond::new();
    let parts = ["", "/columns/0", "/base/0", "/log/0", "/log/0/tally", "/retention", "/clustering"];
    for pointer in parts.map(|part| format!("/tables/keyed{part}")).into_iter().chain([String::new()]) {
        let mut json = pond.json();
        json.pointer_mut(&pointer).unwrap()["novelty"] = json!(1);
        let message = pond.begin(&with_checksum(json.to_string().as_bytes())).unwrap_err().to_string();
        assert!(message.contains("`novelty`") && message.contains("upgrade"), "{pointer}: {message}");
    }
}

#[test]
fn an_index_of_another_release_is_marked_lost_and_rebuilt() {
    let pond = Pond::new();
    let runs = &pond.json()["tables"]["keyed"]["key_index"]["runs"];
    for index in [json!({"format": 2, "runs": runs, "more": 1}), json!({"format": 2, "runs": 7}), json!({})] {
        let mut json = pond.json();
        json["tables"]["keyed"]["key_index"] = index;
        let txn = pond.begin(&with_checksum(json.to_string().as_bytes())).unwrap();
        let kept = &txn.base().manifest().tables["keyed"].key_index;
        assert_eq!(json!(kept), json!({"format": 0, "runs": []}));
        write(&pond.env, &txn, TABLES[0], 0..1).unwrap();
        assert_eq!(txn.snapshot().manifest().tables["keyed"].rows, pond.intact.manifest().tables["keyed"].rows);
    }
}
