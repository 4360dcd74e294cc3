//! Definition files, and errors that point into them.

use std::{
    fmt,
    fs::File,
    io::Read,
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use encoding_rs::{Encoding, UTF_8};
use ripple_engine::{Error, ErrorKind, Result};

use crate::{
    credentials::{hide_in_definition, hide_in_message, hide_unknown},
    limits::DEFINITION_BYTES,
};

/// The characters shown on either side of a fault in a long line.
const CONTEXT: usize = 70;

/// The text of `pond.toml`, a SQL file or a query.
#[derive(Debug)]
pub struct DefinitionText {
    path: PathBuf,
    pub text: String,
    /// In TOML, the keys and values that have been recognised so far. An error shows no others.
    known: Mutex<Option<Vec<Range<usize>>>>,
}

impl DefinitionText {
    /// Wraps `text`, which messages call `name`.
    pub fn named(name: impl Into<PathBuf>, text: String) -> Arc<Self> {
        Arc::new(Self { path: name.into(), text, known: Mutex::default() })
    }

    /// Reads a file of UTF-8, or of UTF-16 with its byte-order mark.
    pub fn read(path: &Path) -> Result<Arc<Self>> {
        let file = File::open(path);
        let file =
            file.map_err(|error| Error::new(ErrorKind::Build, format!("cannot read {}: {error}", path.display())));
        Self::read_from(path, file?)
    }

    /// Like [`Self::read`], from any reader. Messages call it `name`.
    pub fn read_from(name: &Path, reader: impl Read) -> Result<Arc<Self>> {
        let fail = |kind, cause: &dyn fmt::Display| Error::new(kind, format!("{}: {cause}", name.display()));
        let mut bytes = Vec::new();
        reader.take(DEFINITION_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|e| fail(ErrorKind::Build, &e))?;
        if bytes.len() > DEFINITION_BYTES {
            return Err(fail(ErrorKind::Limit, &"larger than 4 MiB; move its data to a table or a [static] file"));
        }
        let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
        let (text, malformed) = encoding.decode_without_bom_handling(&bytes[mark..]);
        let source = Self::named(name, text.replace("\r\n", "\n").replace('\r', "\n"));
        match source.text.find(char::REPLACEMENT_CHARACTER).filter(|_| malformed) {
            Some(at) => Err(source.at(at..at).error("this is not UTF-8 text; save the file as UTF-8")),
            None => Ok(source),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// From now on, errors hide all of the text but what has been [revealed](Self::reveal).
    pub(super) fn hide_all(&self) {
        *self.known() = Some(Vec::new());
    }

    /// Lets errors show the text in `span`.
    pub(super) fn reveal(&self, span: Range<usize>) {
        self.known().iter_mut().for_each(|known| known.push(span.clone()));
    }

    /// Whether errors may show the byte at `at`.
    pub(super) fn is_shown(&self, at: usize) -> bool {
        self.known().as_ref().is_none_or(|known| known.iter().any(|span| span.contains(&at)))
    }

    /// Locks the list of spans that errors may show.
    fn known(&self) -> MutexGuard<'_, Option<Vec<Range<usize>>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The line at `span` as an error may show it.
    fn printable_line(&self, span: Range<usize>) -> String {
        let line = &self.text[span.clone()];
        let Some(known) = &*self.known() else { return hide_in_definition(line) };
        let mut is_known = vec![false; line.len()];
        for part in known.iter().filter(|part| part.start < span.end && span.start < part.end) {
            is_known[part.start.saturating_sub(span.start)..part.end.min(span.end) - span.start].fill(true);
        }
        hide_in_definition(&hide_unknown(line, |at| is_known[at]))
    }

    /// The location of the bytes in `span`.
    pub fn at(self: &Arc<Self>, span: Range<usize>) -> Location {
        Location { source: self.clone(), span }
    }

    /// The place in this SQL text that `message` is about.
    pub fn mentioned(self: &Arc<Self>, message: &str) -> Option<Location> {
        self.at(0..self.text.len()).mentioned(&self.text, message)
    }
}

/// Finds the word in `sql` at the position that `message` gives, as in `line 2, column 8`.
fn by_position(sql: &str, message: &str) -> Option<Range<usize>> {
    let (before, after) = message.rsplit_once(", column ")?;
    let line: usize = before.rsplit_once("line ")?.1.parse().ok()?;
    let column: usize = after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    let line_start: usize = sql.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum();
    let start = line_start + sql[line_start..].char_indices().nth(column.checked_sub(1)?)?.0;
    Some(start..sql.len() - sql[start..].trim_start_matches(in_word).len())
}

/// Finds the first place in `sql` of a name that `message` has in backticks.
fn by_name(sql: &str, message: &str) -> Option<Range<usize>> {
    message.split('`').skip(1).step_by(2).filter(|name| !name.is_empty()).find_map(|name| {
        let mut spans = sql.match_indices(name).map(|(at, _)| at..at + name.len());
        spans.find(|span| !sql[..span.start].ends_with(in_word) && !sql[span.end..].starts_with(in_word))
    })
}

/// Whether `c` can be a part of a SQL name.
fn in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A range of a [`DefinitionText`]. It is displayed as its line, with the range underlined.
#[derive(Debug, Clone)]
pub struct Location {
    source: Arc<DefinitionText>,
    span: Range<usize>,
}

impl Location {
    /// A `build` error that shows this place.
    pub fn error(&self, message: impl fmt::Display) -> Error {
        self.show(&Error::new(ErrorKind::Build, message.to_string()))
    }

    /// The place in `sql` that `message` is about. `None` unless this range holds `sql` exactly, with no escapes.
    pub fn mentioned(&self, sql: &str, message: &str) -> Option<Self> {
        let offset = self.span.start + self.source.text.get(self.span.clone())?.find(sql)?;
        let span = by_position(sql, message).or_else(|| by_name(sql, message))?;
        Some(self.source.at(offset + span.start..offset + span.end))
    }

    /// `error`, followed by this place.
    pub fn show(&self, error: &Error) -> Error {
        error.clone().with_message(format!("{}\n{self}", hide_in_message(&error.to_string())))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, rest) = self.source.text.split_at(self.source.text.floor_char_boundary(self.span.start));
        let line = (before.matches('\n').count() + 1).to_string();
        let start = before.len();
        let before = before.rsplit('\n').next().unwrap_or_default();
        let rest = rest.lines().next().unwrap_or_default();
        let column = before.chars().count();
        let whole = self.source.printable_line(start - before.len()..start + rest.len());
        let shown: String = whole.chars().take(column + CONTEXT).skip(column.saturating_sub(CONTEXT)).collect();
        let marked = rest.char_indices().take_while(|(at, _)| *at < self.span.len()).take(CONTEXT).count().max(1);
        let gutter = " ".repeat(line.len());
        writeln!(f, "{gutter}--> {}:{line}:{}", self.source.path.display(), column + 1)?;
        writeln!(f, "{line} | {}", shown.replace('\t', " "))?;
        write!(f, "{gutter} | {}{}", " ".repeat(column.min(CONTEXT)), "^".repeat(marked))
    }
}
