//! Reads the rows of a Delta table's files, in the columns of one version. Every call blocks.

use std::{collections::HashMap, fmt, sync::Arc};

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::{Schema, SchemaRef},
};
use delta_kernel::{
    EngineData, Expression, FileMeta, KernelError, SnapshotRef,
    actions::deletion_vector::DeletionVectorDescriptor,
    engine::{arrow_conversion::TryFromKernel, arrow_data::ArrowEngineData, arrow_data::EngineDataArrowExt},
    expressions::Scalar,
    scan::{Scan, state::transform_to_logical},
    schema::{ColumnMetadataKey, DataType, StructField, StructType},
};
use ripple_engine::{Error, ErrorKind, Result};
use ripple_storage::{
    Env, ZBatch,
    index::{Sorter, ZSet},
    row::Layout,
    schema::{arrow_schema, columns_of, conform},
};
use serde::Deserialize;
use url::Url;

use super::{decode, log::DataFile, place::Place};

/// The column of a change feed's files that says what happened to each row.
const CHANGE_TYPE: &str = "_change_type";

/// The rows of one file, each with a weight.
#[derive(Debug, Clone)]
pub struct WeightedFile {
    pub file: DataFile,
    pub weights: Weights,
}

/// How the weights of a file's rows are found.
#[derive(Debug, Clone)]
pub enum Weights {
    /// Every row has the weight `all`, plus that of each deletion vector that lists it.
    ByPosition { all: i64, listed: Vec<(DeletionVectorDescriptor, i64)> },
    /// The file is a part of the change feed, so each row says whether it came or went.
    ByChangeType,
}

impl WeightedFile {
    /// The rows that `file` contributes to a table, each with `weight`.
    pub fn new(file: DataFile, weight: i64) -> Self {
        let listed = file.deletion_vector.iter().map(|deleted| (deleted.clone(), -weight)).collect();
        Self { file, weights: Weights::ByPosition { all: weight, listed } }
    }
}

/// The cause of the error for a file that the log names, but that has been deleted.
#[derive(Debug)]
pub struct MissingFile(String);

impl MissingFile {
    /// Whether `error` has this cause.
    pub fn caused(error: &Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

impl fmt::Display for MissingFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its file {} is missing", self.0)
    }
}

impl std::error::Error for MissingFile {}

/// One version of a Delta table.
pub struct Reader {
    place: Arc<Place>,
    scan: Scan,
    /// The table's columns, in the types that Ripple stores.
    pub schema: SchemaRef,
}

/// A file as the kernel lists it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScanRow {
    #[serde(flatten)]
    file: DataFile,
    file_constant_values: DataFile,
}

impl Reader {
    /// Opens `version` of the table at `place`. It fails if the table needs a feature that the kernel lacks.
    pub fn open(place: &Arc<Place>, version: u64) -> Result<Self> {
        let scan = place.snapshot(version)?.scan_builder().build().map_err(|error| place.kernel_error(&error))?;
        let schema = Schema::try_from_kernel(&**scan.logical_schema()).map_err(|error| place.invalid(error))?;
        let schema = arrow_schema(&columns_of(&schema).map_err(|error| place.invalid(error))?);
        Ok(Self { place: place.clone(), scan, schema })
    }

    pub fn snapshot(&self) -> &SnapshotRef {
        self.scan.snapshot()
    }

    /// The files that hold this version's rows.
    pub fn files(&self) -> Result<Vec<DataFile>> {
        let failed = |error| self.place.kernel_error(&error);
        let mut files = Vec::new();
        for listed in self.scan.scan_metadata(self.place.engine()).map_err(failed)? {
            // As JSON, the kernel's rows have nearly the form of the log's own actions.
            let rows = std::iter::once(listed.map(|listed| listed.scan_files));
            let json = delta_kernel::engine::to_json_bytes(rows).map_err(failed)?;
            for row in serde_json::Deserializer::from_slice(&json).into_iter() {
                let ScanRow { file, file_constant_values: rest } = row.map_err(|error| self.place.invalid(error))?;
                files.push(DataFile { partition_values: rest.partition_values, tags: rest.tags, ..file });
            }
        }
        Ok(files)
    }

    /// The rows of `files` as entries of `layout`, each with `weight`. A column that they lack holds NULL.
    pub fn sorted(&self, env: &Env, files: Vec<DataFile>, weight: i64, layout: &Layout) -> Result<ZSet> {
        let sorter = Sorter::new(env);
        env.parallel(files, |file| -> Result<()> {
            for batch in self.rows(&WeightedFile::new(file, weight))? {
                let ZBatch { rows, weights } = batch?;
                sorter.push_rows(layout, &ZBatch { rows: conform(&rows, layout.schema())?, weights })?;
            }
            Ok(())
        })?;
        Ok(sorter.finish()?)
    }

    /// The rows of one file whose weight is not zero.
    pub fn rows(&self, file: &WeightedFile) -> Result<impl Iterator<Item = Result<ZBatch>> + Send + use<>> {
        let WeightedFile { file, weights } = file;
        let place = self.place.clone();
        let meta = self.locate(file)?;
        let mut weigher = self.weigher(weights)?;
        let mut stored = Vec::from_iter(self.scan.physical_schema().fields().cloned());
        stored.extend(
            matches!(weights, Weights::ByChangeType).then(|| StructField::nullable(CHANGE_TYPE, DataType::STRING)),
        );
        let stored = Arc::new(StructType::try_new(stored).map_err(|error| place.kernel_error(&error))?);
        let batches = decode::batches(place.engine().storage_handler(), meta.clone(), stored.clone());
        let batches = batches.map_err(|error| file_error(&place, &meta.location, &error))?;

        let to_columns = Arc::new(self.columns_of(file)?);
        let columns = self.scan.logical_schema().clone();
        let schema = self.schema.clone();
        Ok(batches.map(move |batch| {
            let failed = |error| file_error(&place, &meta.location, &error);
            let batch = batch.map_err(failed)?;
            let weights = weigher.next(&batch).ok_or_else(|| place.invalid("its change feed has an unknown change"))?;
            let batch: Box<dyn EngineData> = Box::new(ArrowEngineData::new(batch));
            let rows = transform_to_logical(place.engine(), batch, &stored, &columns, Some(to_columns.clone()));
            let rows = conform(&rows.try_into_record_batch().map_err(failed)?, &schema)?;
            Ok(ZBatch { rows, weights: weights.into() }.without_zeros()?)
        }))
    }

    /// The address and size of `file`.
    fn locate(&self, file: &DataFile) -> Result<FileMeta> {
        let url = self.scan.table_root().join(&file.path).map_err(|error| self.place.invalid(error))?;
        self.check_store(&url)?;
        let stat = || self.place.engine().storage_handler().head(&url);
        let known = file.size.map(|size| Ok(FileMeta::new(url.clone(), 0, size)));
        known.unwrap_or_else(stat).map_err(|error| file_error(&self.place, &url, &error))
    }

    /// Refuses a file in another store. The kernel would look for it in this one, or fetch it from any web address.
    fn check_store(&self, url: &Url) -> Result<()> {
        let root = self.scan.table_root();
        // Spark spells the scheme of S3 in several ways.
        let is_same_scheme =
            url.scheme() == root.scheme() || root.scheme() == "s3" && matches!(url.scheme(), "s3a" | "s3n");
        if is_same_scheme && url.host() == root.host() {
            return Ok(());
        }
        Err(self.place.invalid("it lists a file in another bucket or store, as a shallow clone does; read a full copy"))
    }

    /// The expression that gives the table's columns from the stored ones of `file`.
    fn columns_of(&self, file: &DataFile) -> Result<Expression> {
        let table = self.snapshot().table_configuration();
        let none = HashMap::new();
        let values = file.partition_values.as_ref().unwrap_or(&none);
        let column = |field: &StructField| {
            let stored_name = field.physical_name(table.column_mapping_mode());
            if !table.logical_partition_columns().contains(field.name()) {
                return Ok(Expression::column([stored_name]));
            }
            match (values.get(stored_name).and_then(Option::as_deref), field.data_type().as_primitive_opt()) {
                (Some(text), Some(data_type)) => data_type.parse_scalar(text).map(Expression::literal),
                _ => Ok(Expression::literal(Scalar::Null(field.data_type().clone()))),
            }
        };
        let columns: Result<Vec<_>, _> = self.scan.logical_schema().fields().map(column).collect();
        Ok(Expression::struct_from(columns.map_err(|error| self.place.kernel_error(&error))?))
    }

    /// Loads the deletion vectors that `weights` names.
    fn weigher(&self, weights: &Weights) -> Result<Weigher> {
        let Weights::ByPosition { all, listed } = weights else { return Ok(Weigher::ByChangeType) };
        let root = self.scan.table_root();
        let load = |(vector, weight): &(DeletionVectorDescriptor, i64)| {
            let url = vector.absolute_path(root).map_err(|error| self.place.kernel_error(&error))?;
            let url = url.as_ref().unwrap_or(root);
            self.check_store(url)?;
            let rows = vector.row_indexes(self.place.engine().storage_handler(), root);
            Ok((rows.map_err(|error| file_error(&self.place, url, &error))?, *weight))
        };
        Ok(Weigher::ByPosition { next_row: 0, all: *all, listed: listed.iter().map(load).collect::<Result<_>>()? })
    }
}

/// Gives the weights of one file's batches, in order.
enum Weigher {
    /// `listed` holds the ascending row numbers of each deletion vector.
    ByPosition {
        next_row: u64,
        all: i64,
        listed: Vec<(Vec<u64>, i64)>,
    },
    ByChangeType,
}

impl Weigher {
    /// The weights of the next batch, or `None` if a row has an unknown type of change.
    fn next(&mut self, batch: &RecordBatch) -> Option<Vec<i64>> {
        let Self::ByPosition { next_row, all, listed } = self else {
            let weight = |change: Option<&str>| match change? {
                "insert" | "update_postimage" => Some(1),
                "delete" | "update_preimage" => Some(-1),
                _ => None,
            };
            return batch.column_by_name(CHANGE_TYPE)?.as_string_opt::<i32>()?.iter().map(weight).collect();
        };
        let first = *next_row;
        *next_row += batch.num_rows() as u64;
        let mut weights = vec![*all; batch.num_rows()];
        for (rows, weight) in listed {
            for row in rows[rows.partition_point(|row| *row < first)..].iter().take_while(|row| **row < *next_row) {
                weights[(row - first) as usize] += *weight;
            }
        }
        Some(weights)
    }
}

/// The error for a failure to read the file at `url`. Its cause is a [`MissingFile`] if that file does not exist.
fn file_error(place: &Place, url: &Url, error: &KernelError) -> Error {
    match place.engine().storage_handler().head(url) {
        Err(absent) if matches!(absent.without_backtrace(), KernelError::FileNotFound(_)) => {
            let name = url.path().rsplit('/').next().unwrap_or_default().to_owned();
            Error::wrap(ErrorKind::Storage, MissingFile(name))
                .context(format_args!("cannot read the Delta table {place}"))
        }
        _ => place.kernel_error(error),
    }
}

/// Whether `new` only adds to the columns of `old`. Files of `old` then mean the same when they are read as `new`.
pub fn extends(new: &StructType, old: &StructType) -> bool {
    fn extends_type(new: &DataType, old: &DataType) -> bool {
        match (new, old) {
            (DataType::Struct(new), DataType::Struct(old)) => extends(new, old),
            (DataType::Array(new), DataType::Array(old)) => extends_type(new.element_type(), old.element_type()),
            (DataType::Map(new), DataType::Map(old)) => {
                extends_type(new.key_type(), old.key_type()) && extends_type(new.value_type(), old.value_type())
            }
            _ => new == old,
        }
    }
    // A column that is dropped and added again has a new name in the files.
    let stored_name =
        |field: &StructField| field.get_config_value(&ColumnMetadataKey::ColumnMappingPhysicalName).cloned();
    old.fields().all(|old| {
        let new = new.field(old.name());
        new.is_some_and(|new| stored_name(new) == stored_name(old) && extends_type(new.data_type(), old.data_type()))
    })
}
