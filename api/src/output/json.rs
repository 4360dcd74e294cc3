//! Writes JSON, with one object on each line.

use std::sync::Arc;

use arrow::{
    array::{Array, AsArray, RecordBatch, StructArray, make_array},
    compute::cast,
    datatypes::{DataType, Field, FieldRef},
    error::ArrowError,
    json::writer::{self, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder},
    util::display::FormatOptions,
};
use ripple_engine::internal::spell_out;

use super::{Encoder, text};

/// Writes one array of objects, or JSON Lines.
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
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(AsStrings));
    let spelled = spell_out(&make_array(array.to_data()))?;
    let mut encoder = make_encoder(field, &spelled, &options)?;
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

/// Corrects Arrow's JSON encoding. NaN and the infinities become strings instead of null, and so do a map's keys of any
/// type. A date that is out of range is an error, where Arrow would write the error's text as the value.
#[derive(Debug)]
struct AsStrings;

impl EncoderFactory for AsStrings {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let values = match array.data_type() {
            float if float.is_floating() => {
                let quoted = |text: String| match text.ends_with(|c: char| c.is_ascii_digit()) {
                    true => text,
                    false => format!("\"{}\"", text.replace("inf", "Infinity")),
                };
                text::column(array)?.into_iter().map(|value| value.map(quoted)).collect()
            }
            temporal if temporal.is_temporal() => {
                let values = text::styled(array, &FormatOptions::new().with_display_error(false))?;
                values.into_iter().map(|value| value.map(|text| format!("\"{text}\""))).collect()
            }
            blob if text::is_blob(blob) => {
                let quoted = |text: String| serde_json::Value::from(text).to_string();
                text::column(array)?.into_iter().map(|value| value.map(quoted)).collect()
            }
            DataType::Map(_, _) if !array.as_map().key_type().is_string() => {
                let value = Field::new("value", array.as_map().value_type().clone(), true);
                let keyed =
                    Field::new_map("map", "entries", Field::new("key", DataType::Utf8, false), value, false, true);
                column(field, &cast(array, keyed.data_type())?)?
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(Box::new(Encoded(values)), array.logical_nulls())))
    }
}

/// A column whose values are JSON text already.
struct Encoded(Vec<Option<String>>);

impl writer::Encoder for Encoded {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        out.extend(self.0[index].as_deref().unwrap_or("null").bytes());
    }
}
