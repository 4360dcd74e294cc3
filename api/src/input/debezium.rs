//! Converts Debezium's change events to plain JSON Lines: one row for each event, with a mark on the deletes.

use std::{
    fmt,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::DateTime;
use ripple_engine::{
    Result,
    internal::{Members, same},
};
use serde::{
    Deserialize,
    de::{self, Deserializer, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    file::InputFile,
    notices::Notices,
    options::{InputFormat, ReadOptions},
    unpacked::UnpackedFile,
};
use crate::observer::SharedObserver;

/// The column that is true in the rows of deletes.
pub const DELETE_COLUMN: &str = "ripple:delete";
/// What a connector sends in place of a long value that an update did not change.
const UNAVAILABLE: &str = "\"__debezium_unavailable_value\"";
/// A file whose first event is not within this many bytes is not taken for Debezium's.
const MAX_DETECTION_BYTES: u64 = 64 << 20;
/// The top-level keys of an event.
const ENVELOPE_KEYS: &[&str] = &["op", "before", "after", "source", "schema", "payload"];

/// A file of change events.
pub struct EventFile(UnpackedFile);

impl EventFile {
    /// `None` unless the first thing in `file`, other than tombstones, is a change event.
    pub fn open(file: &InputFile, options: &ReadOptions, observer: &SharedObserver) -> Result<Option<Self>> {
        let (unpacked, format) = UnpackedFile::open(file, options, &Notices::new(observer.clone()))?;
        // A file that starts with a tombstone does not look like JSON.
        let may_be_json = format == InputFormat::Json || (format == InputFormat::Csv && options.format.is_none());
        Ok((may_be_json && options.json_path.is_none() && starts_with_event(&unpacked)?).then_some(Self(unpacked)))
    }

    /// Writes the events' rows to a temporary file, or returns `None` if there are none. Event number n is on line n,
    /// so that errors can name it. `order_by` may name a field of the event, such as `source.lsn`, which becomes a
    /// column.
    pub fn flatten(&self, pk: &[String], order_by: Option<&str>) -> Result<Option<InputFile>> {
        flatten(&self.0, pk, order_by)
    }
}

/// Whether the first JSON value that is not a tombstone is a change event.
fn starts_with_event(unpacked: &UnpackedFile) -> Result<bool> {
    let head = unpacked.head()?;
    let head = String::from_utf8_lossy(&head);
    let head = head.trim_start_matches('\u{feff}').trim_start();
    let has_envelope_key = ENVELOPE_KEYS.iter().any(|key| head.contains(&format!("\"{key}\"")));
    if !(head.starts_with("null") || (head.starts_with(['{', '[']) && has_envelope_key)) {
        return Ok(false);
    }
    let mut is_event = None;
    let read = each_value(BufReader::new(unpacked.bytes()?.take(MAX_DETECTION_BYTES)), &mut |value| {
        is_event = Event::parse(value).map_or(Some(false), |event| event.map(|_| true));
        is_event.map_or(Ok(()), |_| Err(String::new()))
    });
    Ok(is_event.unwrap_or(read.is_ok()))
}

/// Whether `column` is one of an event's own, so that a table keyed by it holds the events themselves.
pub fn is_envelope_column(column: &str) -> bool {
    ENVELOPE_KEYS.contains(&column) || column.starts_with("ts_")
}

/// Does the work of [`EventFile::flatten`].
fn flatten(unpacked: &UnpackedFile, pk: &[String], order_by: Option<&str>) -> Result<Option<InputFile>> {
    let text = unpacked.bytes()?;
    let mut events = 0;
    let mut has_rows = false;
    let fill = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        let mut write_event = |value: &RawValue| {
            events += 1;
            let rows =
                Event::parse(value).and_then(|event| event.map_or(Ok(Vec::new()), |event| event.rows(pk, order_by)));
            let rows = rows.map_err(|cause| format!("event {events} {cause}"))?;
            has_rows |= !rows.is_empty();
            writeln!(out, "{}", rows.join(" ")).map_err(|error| error.to_string())
        };
        each_value(text, &mut write_event).map_err(io::Error::other)?;
        out.flush()
    };
    let rows = unpacked.file.rewritten(fill)?;
    Ok(has_rows.then_some(rows))
}

/// Takes one JSON value. An error stops the reading.
type ValueHandler<'a> = dyn FnMut(&RawValue) -> Result<(), String> + 'a;

/// Gives `take` each of the JSON values that follow each other in `text`, or each item of its one array.
fn each_value(mut text: impl BufRead, take: &mut ValueHandler<'_>) -> Result<(), String> {
    let start = text.fill_buf().map_err(|error| error.to_string())?;
    let mark = if start.starts_with("\u{feff}".as_bytes()) { "\u{feff}".len() } else { 0 };
    let is_array = start[mark..].trim_ascii_start().starts_with(b"[");
    text.consume(mark);
    let mut json = serde_json::Deserializer::from_reader(text);
    if is_array {
        return json.deserialize_seq(ArrayVisitor(take)).and_then(|()| json.end()).map_err(|error| error.to_string());
    }
    let invalid = |error| format!("not valid JSON ({error}); if it is cut short, fetch it again");
    json.into_iter::<Box<RawValue>>().try_for_each(|value| take(&value.map_err(invalid)?))
}

/// Passes each item of a JSON array to a handler, without holding the whole array in memory.
struct ArrayVisitor<'a, 'b>(&'a mut ValueHandler<'b>);

impl<'de> Visitor<'de> for ArrayVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            (self.0)(&item).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// One change event. Its `op` is `c` (create), `r` (read in a snapshot), `u` (update) or `d` (delete).
struct Event<'a> {
    op: String,
    fields: Members<'a>,
    /// Kafka Connect's description of the event, if it came with one.
    schema: Option<&'a RawValue>,
}

/// A part of Kafka Connect's schema.
#[derive(Default, Deserialize)]
#[serde(default)]
struct FieldSchema {
    field: String,
    /// The logical type, such as `io.debezium.time.Date`.
    name: String,
    fields: Vec<FieldSchema>,
    parameters: serde_json::Value,
}

/// The keys and values of `value`, if it is an object.
fn members(value: &RawValue) -> Option<Members<'_>> {
    serde_json::from_str(value.get()).ok()
}

/// The value of the key `name`, in any letter case.
fn member<'a>(object: &Members<'a>, name: &str) -> Option<&'a RawValue> {
    object.0.iter().find(|(key, _)| same(key, name)).map(|(_, value)| *value)
}

fn is_null(value: &RawValue) -> bool {
    value.get() == "null"
}

impl<'a> Event<'a> {
    /// Reads an event. Returns `None` for a tombstone, which follows a delete and only tells Kafka to forget the key.
    fn parse(value: &'a RawValue) -> Result<Option<Self>, String> {
        let foreign = || "is no Debezium event, though the file starts with one; remove it".to_owned();
        let outer = members(value);
        let envelope = outer.as_ref().filter(|outer| member(outer, "op").is_none());
        let schema = envelope.and_then(|envelope| member(envelope, "schema"));
        let payload = envelope.and_then(|envelope| member(envelope, "payload")).unwrap_or(value);
        if is_null(payload) {
            return Ok(None);
        }
        let fields = members(payload).ok_or_else(foreign)?;
        let op = member(&fields, "op").and_then(|op| serde_json::from_str::<String>(op.get()).ok());
        let has_row =
            ["before", "after"].iter().any(|image| member(&fields, image).is_some_and(|row| members(row).is_some()));
        match op {
            Some(op) if has_row || member(&fields, "source").is_some_and(|unpacked| members(unpacked).is_some()) => {
                Ok(Some(Self { op, fields, schema }))
            }
            _ => Err(foreign()),
        }
    }

    /// The event's rows as JSON objects. An update that changes the pk gives a delete and a new row.
    fn rows(&self, pk: &[String], order_by: Option<&str>) -> Result<Vec<String>, String> {
        let image = |name: &str| member(&self.fields, name).and_then(members);
        let required =
            |name: &str| image(name).ok_or_else(|| format!("has no `{name}` row; have the connector send it"));
        match self.op.as_str() {
            "c" | "r" | "u" => {
                let after = required("after")?;
                let text =
                    |row: &Members<'a>, column| member(row, column).filter(|value| !is_null(value)).map(RawValue::get);
                let had_other_key = |before: &Members<'a>| {
                    pk.iter().any(|column| text(before, column).is_some_and(|old| Some(old) != text(&after, column)))
                };
                let moved = image("before").filter(had_other_key).map(|before| self.row(&before, true, pk, order_by));
                moved.into_iter().chain([self.row(&after, false, pk, order_by)]).collect()
            }
            "d" => Ok(vec![self.row(&required("before")?, true, pk, order_by)?]),
            // A message that an application wrote to the log changes no row.
            "m" => Ok(Vec::new()),
            "t" => Err("truncates the table; drop the table, and load only the events after it".into()),
            other => Err(format!("has the op `{other}`, which is none of c, r, u and d")),
        }
    }

    /// Writes the `before` or `after` row as one JSON object, with the delete mark.
    fn row(&self, row: &Members<'a>, is_delete: bool, pk: &[String], order_by: Option<&str>) -> Result<String, String> {
        if let Some(column) = pk.iter().find(|column| member(row, column).is_none()) {
            return Err(format!(
                "has no `{column}`, which is in the pk; check the pk, and that the file is of one table"
            ));
        }
        let schema = self.schema.and_then(|schema| serde_json::from_str::<FieldSchema>(schema.get()).ok());
        let images = schema.iter().flat_map(|schema| &schema.fields);
        let columns =
            images.filter(|image| matches!(image.field.as_str(), "before" | "after")).flat_map(|image| &image.fields);

        let mut pairs = Vec::new();
        for (name, value) in &row.0 {
            if value.get() == UNAVAILABLE && !is_delete {
                return Err(format!("leaves out the value of `{name}`; set REPLICA IDENTITY FULL on the source table"));
            }
            let decoded = columns.clone().find(|column| column.field == *name).and_then(|column| decode(column, value));
            pairs.push((name.as_str(), decoded.unwrap_or_else(|| value.get().replace(['\n', '\r'], " "))));
        }
        if let Some(path) = order_by.filter(|column| member(row, column).is_none()) {
            pairs.extend(self.field_at(path).map(|value| (path, value.get().to_owned())));
        }
        pairs.push((DELETE_COLUMN, is_delete.to_string()));
        let pairs: Vec<_> =
            pairs.iter().map(|(name, value)| format!("{}:{value}", serde_json::Value::from(*name))).collect();
        Ok(format!("{{{}}}", pairs.join(",")))
    }

    /// The event's own field at a path such as `source.lsn`.
    fn field_at(&self, path: &str) -> Option<&'a RawValue> {
        let mut names = path.split('.');
        let first = member(&self.fields, names.next()?)?;
        names.try_fold(first, |object, name| member(&members(object)?, name))
    }
}

/// The JSON for a date, a time or a decimal, which Debezium sends as a count or as bytes. `None` for any other value.
fn decode(column: &FieldSchema, value: &RawValue) -> Option<String> {
    let count = || value.get().parse::<i64>().ok();
    let moment = |nanos_each: i128| {
        let nanos = i128::from(count()?) * nanos_each;
        DateTime::from_timestamp(
            nanos.div_euclid(1_000_000_000).try_into().ok()?,
            nanos.rem_euclid(1_000_000_000) as u32,
        )
    };
    let timestamp = |nanos_each| Some(format!("\"{}\"", moment(nanos_each)?.naive_utc()));
    let time = |nanos_each| Some(format!("\"{}\"", moment(nanos_each)?.time()));
    let namespaces = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
    match namespaces.iter().find_map(|namespace| column.name.strip_prefix(namespace))? {
        "Date" => Some(format!("\"{}\"", moment(86_400_000_000_000)?.date_naive())),
        "Timestamp" => timestamp(1_000_000),
        "MicroTimestamp" => timestamp(1_000),
        "NanoTimestamp" => timestamp(1),
        "Time" => time(1_000_000),
        "MicroTime" => time(1_000),
        "NanoTime" => time(1),
        "Decimal" => decimal(value, column.parameters.get("scale")?.as_str()?.parse().ok()?),
        "VariableScaleDecimal" => {
            let parts = members(value)?;
            decimal(member(&parts, "value")?, member(&parts, "scale")?.get().parse().ok()?)
        }
        _ => None,
    }
}

/// Decodes a decimal. `value` is the base64 of a big-endian integer, which has `scale` digits after the point.
fn decimal(value: &RawValue, scale: u8) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(serde_json::from_str::<String>(value.get()).ok()?).ok()?;
    let sign = if bytes.first()?.cast_signed() < 0 { -1 } else { 0 };
    let unscaled =
        bytes.iter().try_fold(sign, |number: i128, byte| number.checked_mul(256)?.checked_add((*byte).into()))?;
    let digits = format!("{:0width$}", unscaled.unsigned_abs(), width = usize::from(scale) + 1);
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
    Some(format!("{}{whole}{}{fraction}", if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" }))
}
