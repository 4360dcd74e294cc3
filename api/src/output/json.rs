//! JSON, one object to a line.

use std::sync::Arc;

use arrow::{
    array::{Array, AsArray, RecordBatch, StructArray},
    compute::cast,
    datatypes::{DataType, Field, FieldRef, Float64Type},
    error::ArrowError,
    json::writer::{self, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder},
};

use super::Encoder;

pub struct JsonEncoder {
    is_array: bool,
    started: bool,
}

impl JsonEncoder {
    pub fn array() -> Self {
        Self { is_array: true, started: false }
    }

    pub fn lines() -> Self {
        Self { is_array: false, started: false }
    }
}

impl Encoder for JsonEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        let rows = StructArray::from(batch.clone());
        let field = Arc::new(Field::new("row", rows.data_type().clone(), false));
        let mut text = String::new();
        for object in column(&field, &rows)?.iter().flatten() {
            match (self.is_array, std::mem::replace(&mut self.started, true)) {
                (true, false) => text.extend(["[\n", object]),
                (true, true) => text.extend([",\n", object]),
                (false, _) => text.extend([object, "\n"]),
            }
        }
        Ok(text.into_bytes())
    }

    fn finish(&mut self) -> Result<Vec<u8>, ArrowError> {
        Ok(match (self.is_array, self.started) {
            (true, true) => b"\n]\n".to_vec(),
            (true, false) => b"[]\n".to_vec(),
            (false, _) => Vec::new(),
        })
    }
}

/// The values of a column as JSON, `None` for NULL.
pub fn column(field: &FieldRef, array: &dyn Array) -> Result<Vec<Option<String>>, ArrowError> {
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(NotFinite));
    let mut encoder = make_encoder(field, array, &options)?;
    let mut bytes = Vec::new();
    let mut value = |row| {
        bytes.clear();
        (!encoder.is_null(row)).then(|| {
            encoder.encode(row, &mut bytes);
            String::from_utf8_lossy(&bytes).into_owned()
        })
    };
    Ok((0..array.len()).map(&mut value).collect())
}

/// Writes NaN and the infinities as strings, where Arrow would write null.
#[derive(Debug)]
struct NotFinite;

impl EncoderFactory for NotFinite {
    fn make_default_encoder<'a>(
        &self,
        _field: &'a FieldRef,
        array: &'a dyn Array,
        _options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let doubles = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().values().to_vec();
        let floats = Floats { doubles, single: array.data_type() != &DataType::Float64 };
        Ok(Some(NullableEncoder::new(Box::new(floats), array.logical_nulls())))
    }
}

struct Floats {
    doubles: Vec<f64>,
    single: bool,
}

impl writer::Encoder for Floats {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let text = match self.doubles[index] {
            value if !value.is_finite() => format!("\"{}\"", value.to_string().replace("inf", "Infinity")),
            value if self.single => format!("{:?}", value as f32),
            value => format!("{value:?}"),
        };
        out.extend(text.bytes());
    }
}
