//! JSON: an array of objects, or objects one after another as in JSON Lines. Either may be inside a wrapper.

mod objects;

use std::collections::HashMap;

use ripple_engine::{Error, Result, internal::Members};

pub use self::objects::Objects;
use super::{
    columns::name_key,
    file::InputFile,
    text::{
        block::{Block, Span, Syntax},
        window::TextWindow,
    },
};
use crate::limits;

/// The size at which a chunk ends.
const CHUNK_BYTES: usize = 1 << 18;
/// Limits the memory of a chunk whose rows have many different keys, since each row gets a cell for every key.
const MAX_CHUNK_ROWS: usize = 2048;

/// A piece of the file that holds whole objects.
#[derive(Default)]
pub struct Chunk {
    pub text: String,
    /// Where each ends in `text`.
    ends: Vec<usize>,
    lines: Vec<u64>,
}

/// Takes the next objects of the file, or returns `None` at its end.
pub fn next_chunk(objects: &mut Objects) -> Result<Option<Chunk>> {
    let mut chunk = Chunk::default();
    while chunk.text.len() < CHUNK_BYTES
        && chunk.lines.len() < MAX_CHUNK_ROWS
        && let Some(length) = objects.next_length()?
    {
        chunk.text.push_str(&objects.window.rest()[..length]);
        chunk.ends.push(chunk.text.len());
        chunk.lines.push(objects.window.line());
        objects.window.consume(length);
    }
    Ok((!chunk.lines.is_empty()).then_some(chunk))
}

/// Parses a chunk into cells, with one column for each key.
pub fn split(file: &InputFile, chunk: Chunk) -> Result<Block> {
    let Chunk { text, ends, lines } = chunk;
    let mut names: Vec<String> = Vec::new();
    let mut columns: Vec<Vec<Span>> = Vec::new();
    // Each key as it was written, with its column.
    let mut positions: HashMap<String, usize> = HashMap::new();
    let mut unescaped = String::new();
    let mut start = 0;
    for (row, (&end, &line)) in ends.iter().zip(&lines).enumerate() {
        let Members(members) =
            serde_json::from_str(&text[start..end]).map_err(|error| malformed(file, line, &error))?;
        start = end;
        for (key, value) in members {
            let column = *positions.entry(key).or_insert_with_key(|key| {
                let wanted = name_key(key);
                names.iter().position(|name| name_key(name) == wanted).unwrap_or_else(|| {
                    names.push(key.trim().to_owned());
                    columns.push(Vec::new());
                    names.len() - 1
                })
            });
            if names.len() > limits::COLUMNS {
                limits::check_columns(names.len(), file.at(line))?;
            }
            if columns[column].len() > row {
                let cause = format!("the key `{}` comes twice, in some letter case; rename one", names[column]);
                return Err(file.at(line).error(cause));
            }
            let json = value.get();
            let offset = json.as_ptr().addr() - text.as_ptr().addr();
            let range = offset..offset + json.len();
            let span = match json.as_bytes()[0] {
                b'n' => Span::NULL,
                b'{' | b'[' => Span::new(range, Syntax::Nested),
                b'"' if json.contains('\\') => {
                    let string: String = serde_json::from_str(json).map_err(|error| malformed(file, line, &error))?;
                    let offset = text.len() + unescaped.len();
                    unescaped.push_str(&string);
                    Span::new(offset..offset + string.len(), Syntax::String)
                }
                b'"' => Span::new(range.start + 1..range.end - 1, Syntax::String),
                _ => Span::new(range, Syntax::Literal),
            };
            columns[column].resize(row, Span::NULL);
            columns[column].push(span);
        }
    }
    columns.iter_mut().for_each(|column| column.resize(lines.len(), Span::NULL));
    Ok(Block { file: file.clone(), names: names.into(), text: text + &unescaped, lines, columns })
}

/// The error for an object that starts on `line`.
fn malformed(file: &InputFile, line: u64, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let advice = "mend it; JSON has no comments, trailing commas or bare NaN";
    file.at(line + error.line().saturating_sub(1) as u64).error(format!("malformed JSON ({cause}); {advice}"))
}

/// Refuses a file that is one object around its rows, such as `{"data": [{...}], "page": 1}`. The object is taken as a
/// row if `is_column` says that the table has a column named like the key of that array.
pub fn check_wrapper(window: TextWindow, is_column: impl Fn(&str) -> bool) -> Result<()> {
    let mut objects = Objects::new(window, Vec::new());
    if objects.peek()? != Some('{') {
        return Ok(());
    }
    let place = objects.window.place(0);
    let length = objects.next_length()?.unwrap_or(0);
    let Ok(Members(members)) = serde_json::from_str(&objects.window.rest()[..length]) else { return Ok(()) };
    let is_by_column = members.len() > 1 && members.iter().all(|(_, value)| value.get().starts_with(['[', '{']));
    let advice = match members.iter().find_map(|(key, value)| Some((key, path_to_rows(key, value.get())?))) {
        Some((key, _)) if is_column(key) => return Ok(()),
        Some((_, path)) => format!("pass --json-path '{path}' if the rows are inside it"),
        None if is_by_column && !is_column(&members[0].0) => "save the table as an array of objects".into(),
        None => return Ok(()),
    };
    objects.window.consume(length);
    match objects.peek()? {
        None => Err(place.error(format!("the file is one object; {advice}, or pass --json-path '$' if it is one row"))),
        Some(_) => Ok(()),
    }
}

/// The path to the first array that looks like rows, in the value `json` of `key`.
fn path_to_rows(key: &str, json: &str) -> Option<String> {
    if let Some(items) = json.strip_prefix('[') {
        let is_usual_key = ["data", "results", "records", "rows", "items", "value"].contains(&key);
        return (items.trim_start().starts_with('{') || (is_usual_key && items.trim_start().starts_with([']', '['])))
            .then(|| key.to_owned());
    }
    let Members(members) = serde_json::from_str(json).ok()?;
    members.iter().find_map(|(inner, value)| Some(format!("{key}.{}", path_to_rows(inner, value.get())?)))
}
