//! Reads and writes UUID and INTERVAL columns in Parquet and Arrow files. The `parquet` crate supports neither in full.

use std::{io::Write, sync::Arc};

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit},
};
use parquet::{
    arrow::{
        ArrowSchemaConverter, ArrowWriter,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
        arrow_writer::ArrowWriterOptions,
    },
    basic::{ConvertedType, LogicalType, Type as PhysicalType},
    errors::Result as ParquetResult,
    file::metadata::{FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder},
    schema::types::{SchemaDescriptor, Type, TypePtr},
};

use super::{ColumnType, cast_exactly, conform, interval, types::UUID_BYTES};
use crate::Result;

/// A footer with this key says that the file's groups of months, days and nanoseconds are intervals.
const INTERVAL_GROUPS_KEY: &str = "ripple.intervals";

/// How rows of one schema are written to Parquet.
#[derive(Debug, Clone)]
pub struct ParquetForm {
    /// The columns as the `parquet` crate is given them.
    written: SchemaRef,
    has_intervals: bool,
}

impl ParquetForm {
    /// The form that holds every value of `schema`.
    pub fn lossless(schema: &Schema) -> Self {
        Self::with_packed_columns(schema, |_| false)
    }

    /// The form for other tools. A column has Parquet's own INTERVAL if that holds all of its values in `sample`.
    pub fn portable(schema: &Schema, sample: &[RecordBatch]) -> Self {
        Self::with_packed_columns(schema, |column| {
            let packed = with_intervals_as(&schema.fields()[column], &interval::PACKED);
            sample.iter().all(|rows| cast_exactly(rows.column(column), packed.data_type()).is_ok())
        })
    }

    /// The form that uses Parquet's own INTERVAL for the columns that `is_packed` accepts.
    fn with_packed_columns(schema: &Schema, is_packed: impl Fn(usize) -> bool) -> Self {
        let field = |(column, field)| {
            with_intervals_as(field, &if is_packed(column) { interval::PACKED } else { interval::group() })
        };
        let written = Schema::new(schema.fields().iter().enumerate().map(field).collect::<Vec<_>>());
        Self { has_intervals: written.fields() != schema.fields(), written: Arc::new(written) }
    }

    /// The columns as they are written.
    pub(crate) fn file_schema(&self) -> &SchemaRef {
        &self.written
    }

    /// Whether any column holds intervals, so that the form depends on the values.
    pub fn has_intervals(&self) -> bool {
        self.has_intervals
    }

    /// A writer of the batches that [`encode`](Self::encode) gives.
    pub fn writer<W: Write + Send>(&self, out: W, mut options: ArrowWriterOptions) -> ParquetResult<ArrowWriter<W>> {
        let plain = ArrowSchemaConverter::new().convert(&self.written)?;
        let annotated = map_parquet_leaves(&plain.root_schema_ptr(), &annotate)?;
        if annotated != plain.root_schema_ptr() {
            // An embedded Arrow schema would describe these columns as plain bytes.
            options = options.with_parquet_schema(SchemaDescriptor::new(annotated)).with_skip_arrow_metadata(true);
        }
        let mut writer = ArrowWriter::try_new_with_options(out, self.written.clone(), options)?;
        if self.has_intervals {
            writer.append_key_value_metadata(KeyValue::new(INTERVAL_GROUPS_KEY.into(), "1".to_owned()));
        }
        Ok(writer)
    }

    /// Converts `rows` to the types that the writer takes.
    pub fn encode(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        if self.has_intervals { conform(rows, &self.written) } else { Ok(rows.clone()) }
    }
}

/// `field` with each INTERVAL in it replaced by the type `form`.
fn with_intervals_as(field: &FieldRef, form: &DataType) -> FieldRef {
    replace_types(field, &mut |field| (*field.data_type() == ColumnType::Interval.data_type()).then(|| form.clone()))
}

/// Marks a leaf of 16 plain bytes as a UUID, and one of 12 as an INTERVAL. Other bytes are never of a fixed size.
fn annotate(leaf: &TypePtr) -> ParquetResult<TypePtr> {
    match **leaf {
        _ if leaf.get_basic_info().logical_type_ref().is_some() => Ok(leaf.clone()),
        Type::PrimitiveType { type_length: UUID_BYTES, .. } => {
            fixed_bytes(leaf, UUID_BYTES, Some(LogicalType::Uuid), ConvertedType::NONE)
        }
        Type::PrimitiveType { type_length: interval::PACKED_BYTES, .. } => {
            fixed_bytes(leaf, interval::PACKED_BYTES, None, ConvertedType::INTERVAL)
        }
        _ => Ok(leaf.clone()),
    }
}

/// Prepares another tool's Parquet file for reading.
///
/// Returns the metadata to read it with, and the schema to [`conform`] each batch to. That schema has UUID and INTERVAL
/// where the file has them. INT96 timestamps are read as microseconds, since nanoseconds wrap outside 1677 to 2262.
pub fn parquet_logical_types(file: ArrowReaderMetadata) -> ParquetResult<(ArrowReaderMetadata, SchemaRef)> {
    let leaves = file.parquet_schema().columns();
    // Arrow's leaves are in the order of Parquet's.
    let for_leaves = |schema: &Schema, replace: &dyn Fn(&Field, usize) -> Option<DataType>| {
        let mut positions = 0..leaves.len();
        replace_in_schema(schema, &mut |field| match field.data_type().is_nested() {
            true => None,
            false => replace(field, positions.next()?),
        })
    };
    let is_interval = |leaf: usize| leaves[leaf].converted_type() == ConvertedType::INTERVAL;
    let read = for_leaves(file.schema(), &|field, leaf| match field.data_type() {
        _ if is_interval(leaf) => Some(interval::PACKED),
        DataType::Timestamp(TimeUnit::Nanosecond, zone) if leaves[leaf].physical_type() == PhysicalType::INT96 => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        _ => None,
    });
    let mut logical = for_leaves(&read, &|field, leaf| match leaves[leaf].logical_type_ref() {
        _ if is_interval(leaf) => Some(ColumnType::Interval.data_type()),
        Some(LogicalType::Uuid) => Some(ColumnType::Uuid.data_type()),
        _ => plain_bytes(field),
    });
    let mut footer = file.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    if footer.any(|pair| pair.key == INTERVAL_GROUPS_KEY) {
        let ungroup =
            |field: &Field| (*field.data_type() == interval::group()).then(|| ColumnType::Interval.data_type());
        logical = replace_in_schema(&logical, &mut { ungroup });
    }
    if read == *file.schema() {
        return Ok((file, logical));
    }
    let metadata = Arc::new(with_intervals_as_bytes(file.metadata())?);
    Ok((ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(read))?, logical))
}

/// The schema to [`conform`] the batches of an Arrow file to, in which only a column that is marked as a UUID is one.
pub fn ipc_logical_types(schema: &Schema) -> SchemaRef {
    replace_in_schema(schema, &mut plain_bytes)
}

/// Returns BLOB if `field` has bytes of a fixed size and is not marked as a UUID.
fn plain_bytes(field: &Field) -> Option<DataType> {
    let values = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    let is_plain = matches!(values, DataType::FixedSizeBinary(_)) && field.extension_type_name() != Some("arrow.uuid");
    is_plain.then_some(DataType::Binary)
}

/// `metadata` with its INTERVAL columns as plain bytes. Arrow's reader would drop the months of an INTERVAL.
fn with_intervals_as_bytes(metadata: &ParquetMetaData) -> ParquetResult<ParquetMetaData> {
    let file = metadata.file_metadata();
    let unmark = |leaf: &TypePtr| match leaf.get_basic_info().converted_type() {
        ConvertedType::INTERVAL => fixed_bytes(leaf, interval::PACKED_BYTES, None, ConvertedType::NONE),
        _ => Ok(leaf.clone()),
    };
    let schema = SchemaDescriptor::new(map_parquet_leaves(&file.schema_descr().root_schema_ptr(), &unmark)?);
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        Arc::new(schema),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaDataBuilder::new(file)
        .set_row_groups(metadata.row_groups().to_vec())
        .set_column_index(metadata.column_index().cloned())
        .set_offset_index(metadata.offset_index().cloned())
        .build())
}

/// A leaf of fixed size with the name and repetition of `leaf`.
fn fixed_bytes(
    leaf: &Type,
    length: i32,
    logical: Option<LogicalType>,
    converted: ConvertedType,
) -> ParquetResult<TypePtr> {
    let builder = Type::primitive_type_builder(leaf.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
        .with_repetition(leaf.get_basic_info().repetition())
        .with_length(length)
        .with_logical_type(logical)
        .with_converted_type(converted);
    Ok(Arc::new(builder.build()?))
}

/// A Parquet schema with `map` applied to each leaf column.
fn map_parquet_leaves(node: &TypePtr, map: &dyn Fn(&TypePtr) -> ParquetResult<TypePtr>) -> ParquetResult<TypePtr> {
    let Type::GroupType { basic_info, fields } = &**node else { return map(node) };
    let fields = fields.iter().map(|field| map_parquet_leaves(field, map)).collect::<ParquetResult<_>>()?;
    Ok(Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields }))
}

/// Applies [`replace_types`] to each field of `schema`.
fn replace_in_schema(schema: &Schema, replace: &mut dyn FnMut(&Field) -> Option<DataType>) -> SchemaRef {
    let fields: Vec<_> = schema.fields().iter().map(|field| replace_types(field, replace)).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// `field` with each type that `replace` gives in place of the old one. It is asked about a parent before its children.
pub fn replace_types(field: &FieldRef, replace: &mut dyn FnMut(&Field) -> Option<DataType>) -> FieldRef {
    use DataType as T;
    let data_type = replace(field).unwrap_or_else(|| match field.data_type() {
        T::List(item) => T::List(replace_types(item, replace)),
        T::LargeList(item) => T::LargeList(replace_types(item, replace)),
        T::ListView(item) => T::ListView(replace_types(item, replace)),
        T::LargeListView(item) => T::LargeListView(replace_types(item, replace)),
        T::FixedSizeList(item, size) => T::FixedSizeList(replace_types(item, replace), *size),
        T::Map(entries, is_sorted) => T::Map(replace_types(entries, replace), *is_sorted),
        T::Struct(fields) => T::Struct(fields.iter().map(|field| replace_types(field, replace)).collect()),
        leaf => leaf.clone(),
    });
    Arc::new(Field::clone(field).with_data_type(data_type))
}
