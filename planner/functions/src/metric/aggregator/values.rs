//! Encodes values of any type as byte strings that sort as the values do.

use arrow::{
    array::{ArrayRef, new_null_array},
    compute::SortOptions,
    datatypes::DataType,
    row::{RowConverter, RowParser, Rows, SortField},
};
use datafusion::error::Result;

const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

/// Converts columns to and from Arrow's row format. No encoded row is empty, so empty bytes can mean "no value".
pub struct ValueCodec {
    converter: RowConverter,
    parser: RowParser,
    /// The encoded row in which every column is NULL.
    null: Vec<u8>,
}

impl ValueCodec {
    /// A codec in which every column sorts in ascending order.
    pub fn new(types: &[DataType]) -> Result<Self> {
        Self::ordered(types, ASCENDING)
    }

    /// A codec in which the first column sorts as `first` says, and the others in ascending order.
    pub fn ordered(types: &[DataType], first: SortOptions) -> Result<Self> {
        let fields = types.iter().enumerate().map(|(i, data_type)| {
            SortField::new_with_options(data_type.clone(), if i == 0 { first } else { ASCENDING })
        });
        let converter = RowConverter::new(fields.collect())?;
        let nulls: Vec<_> = types.iter().map(|data_type| new_null_array(data_type, 1)).collect();
        let null = converter.convert_columns(&nulls)?.row(0).data().to_vec();
        Ok(Self { parser: converter.parser(), converter, null })
    }

    /// The rows of `columns` as byte strings.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Rows> {
        Ok(self.converter.convert_columns(columns)?)
    }

    /// An empty buffer for encoded rows.
    pub fn empty(&self) -> Rows {
        self.converter.empty_rows(0, 0)
    }

    /// Appends an encoded value, or NULLs if `value` is empty.
    pub fn push(&self, rows: &mut Rows, value: &[u8]) {
        rows.push(self.parser.parse(if value.is_empty() { &self.null } else { value }));
    }

    /// The inverse of [`Self::encode`].
    pub fn decode(&self, rows: &Rows) -> Result<Vec<ArrayRef>> {
        Ok(self.converter.convert_rows(rows)?)
    }

    /// Decodes the rows, and returns only their last column.
    pub fn decode_last(&self, rows: &Rows) -> Result<ArrayRef> {
        Ok(self.decode(rows)?.pop().expect("a codec has at least one column"))
    }
}
