//! The columns of several files as those of one table.

use std::sync::Arc;

use arrow::{
    array::{RecordBatch, new_null_array},
    datatypes::{DataType, Field, Schema, SchemaRef},
};
use ripple_engine::{
    Error, ErrorKind, Result,
    internal::{did_you_mean, duckdb_type_name},
};

use super::{
    cast::{cast_exactly, common_type, cuts_nanoseconds, has_nanoseconds},
    file::InputFile,
    options::ReadOptions,
};
use crate::limits;

/// What two spellings of one column's name have in common.
pub fn name_key(name: &str) -> String {
    name.trim().to_lowercase()
}

fn position(schema: &Schema, name: &str) -> Option<usize> {
    let wanted = name_key(name);
    schema.fields().iter().position(|field| name_key(field.name()) == wanted)
}

/// What is known of the columns before any file is read.
pub struct KnownColumns<'a> {
    pub options: &'a ReadOptions,
    pub table: Option<&'a Schema>,
}

impl KnownColumns<'_> {
    /// The table's column for a header, also where the header has spaces for its underscores.
    fn stored(&self, header: &str) -> Option<&Field> {
        let table = self.table?;
        position(table, header).or_else(|| position(table, &header.replace(' ', "_"))).map(|index| table.field(index))
    }

    pub fn name(&self, header: &str) -> String {
        self.stored(header).map_or(header, |field| field.name()).to_owned()
    }

    fn given_type(&self, name: &str) -> Option<DataType> {
        let given = self.options.declared_types().filter(|(column, _)| name_key(column) == name_key(name));
        given.last().map(|(_, data_type)| data_type.clone())
    }

    pub fn data_type(&self, name: &str) -> Option<DataType> {
        self.given_type(name).or_else(|| Some(self.stored(name)?.data_type().clone()))
    }

    /// The columns of all the files, matched by name.
    pub fn unite(&self, schemas: &[(&InputFile, SchemaRef)], warnings: &mut Vec<String>) -> Result<SchemaRef> {
        let mut fields: Vec<(String, Field, usize)> = Vec::new();
        for (index, (file, schema)) in schemas.iter().enumerate() {
            for field in schema.fields() {
                let (name, key) = (field.name(), name_key(field.name()));
                let data_type = self.given_type(name).unwrap_or_else(|| field.data_type().clone());
                if cuts_nanoseconds(field.data_type(), &data_type) {
                    warnings.push(format!("{file}: the times in column `{name}` are cut to microseconds"));
                }
                match fields.iter_mut().find(|(other, ..)| *other == key) {
                    None => fields.push((key, Field::new(name, data_type, true), index)),
                    Some((_, _, last)) if *last == index => {
                        return Err(file.error(format!("two columns are named `{name}`; rename one")));
                    }
                    Some((_, united, last)) => {
                        united.set_data_type(common_type(united.data_type(), &data_type).ok_or_else(|| {
                            let (here, there) = (duckdb_type_name(&data_type), duckdb_type_name(united.data_type()));
                            let other = schemas[*last].0;
                            let advice = "pass --types, or load the files one by one";
                            file.error(format!("column `{name}` is {here} here, but {there} in {other}; {advice}"))
                        })?);
                        *last = index;
                    }
                }
                limits::check_columns(fields.len(), file)?;
            }
        }
        let united = match (Schema::new(fields.into_iter().map(|(_, field, _)| field).collect::<Vec<_>>()), self.table)
        {
            (united, _) if !united.fields().is_empty() => united,
            (_, Some(table)) => return Ok(Arc::new(table.clone())),
            (_, None) => return Err(Error::new(ErrorKind::Input, "the input has no columns, so it makes no table")),
        };
        for (file, schema) in schemas.iter().filter(|(_, schema)| schema.fields().len() < united.fields().len()) {
            let lacking =
                united.fields().iter().map(|field| field.name()).filter(|name| position(schema, name).is_none());
            warnings.extend(
                lacking.map(|name| format!("{file}: there is no column `{name}`, so it is NULL in these rows")),
            );
        }
        let mut partitions =
            schemas.iter().flat_map(|(file, _)| partition_columns(file).into_iter().map(move |name| (file, name)));
        if let Some((file, name)) = partitions.find(|(_, name)| position(&united, name).is_none()) {
            warnings.push(format!(
                "{file}: `{name}` is only in the name of a folder, so it is no column; export it into the files too"
            ));
        }
        if let Some((name, _)) = self.options.declared_types().find(|(name, _)| position(&united, name).is_none()) {
            let nearest = did_you_mean(name, united.fields().iter().map(|field| field.name().as_str()));
            return Err(Error::new(
                ErrorKind::Input,
                format!("--types names `{name}`, which is not a column{nearest}"),
            ));
        }
        Ok(Arc::new(united))
    }
}

/// The names of the folders such as `year=2026` that `file` is in. A partitioned export leaves such a column out of its
/// files.
fn partition_columns(file: &InputFile) -> Vec<String> {
    let path = file.to_string();
    path.rsplit(std::path::is_separator)
        .skip(1)
        .filter_map(|folder| Some(folder.split_once('=')?.0.to_owned()))
        .collect()
}

/// One file's batch, with the columns of all the files.
pub fn conform(file: &InputFile, batch: &RecordBatch, united: &SchemaRef) -> Result<RecordBatch> {
    let column = |(index, field): (usize, &Arc<Field>)| {
        let (name, data_type) = (field.name(), field.data_type());
        let in_place = batch.schema_ref().fields().get(index).is_some_and(|own| own.name() == name);
        let Some(index) = in_place.then_some(index).or_else(|| position(batch.schema_ref(), name)) else {
            return Ok(new_null_array(data_type, batch.num_rows()));
        };
        let wanted = || duckdb_type_name(data_type);
        match cast_exactly(batch.column(index), data_type) {
            Ok(values) if has_nanoseconds(&values) => Err(file.error(format!(
                "column `{name}` has times finer than a microsecond; pass --types '{name}={}' to cut them",
                wanted()
            ))),
            Ok(values) => Ok(values),
            Err(cause) => Err(file.error(format!(
                "column `{name}` cannot be read as {} ({cause}); choose another with --types",
                wanted()
            ))),
        }
    };
    let columns = united.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    RecordBatch::try_new(united.clone(), columns).map_err(|error| file.error(error))
}
