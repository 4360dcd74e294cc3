//! JSON: an array of objects, or objects one after another as in JSON Lines.

mod nested;

use std::collections::HashMap;

use ripple_engine::{Error, ErrorKind, Result, internal::Members};
use serde_json::value::RawValue;

pub use self::nested::{NestedBuilder, Shape};
use super::{
    file::Place,
    name_key,
    text::{
        record::{Cell, Record, Records, Syntax},
        window::Window,
    },
};
use crate::limits::{self, NESTING};

/// What may come next in the file.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    /// An object, in a file that is no array.
    Object,
    /// An object or `]`.
    Item,
    /// `,` or `]`.
    Comma,
    End,
}

/// One pass over a JSON file's objects.
pub struct Reader {
    window: Window,
    expect: Expect,
    names: Vec<String>,
    /// Each key as it was written, with its column.
    columns: HashMap<String, usize>,
    /// For each column, the number of the last object that had it.
    last_seen: Vec<u64>,
    objects: u64,
    /// The first object, if it looks like a wrapper around the rows.
    wrapper: Option<Place>,
}

impl Reader {
    pub fn new(mut window: Window) -> Result<Self> {
        let is_array = window.skip_while(char::is_whitespace)? == Some('[');
        window.consume(is_array.into());
        let expect = if is_array { Expect::Item } else { Expect::Object };
        Ok(Self {
            window,
            expect,
            names: Vec::new(),
            columns: HashMap::new(),
            last_seen: Vec::new(),
            objects: 0,
            wrapper: None,
        })
    }

    /// Moves to the start of the next object, or gives false at the end of the file.
    fn find_object(&mut self) -> Result<bool> {
        loop {
            let next = self.window.skip_while(|c| c.is_whitespace() || c == '\u{feff}')?;
            self.expect = match (self.expect, next) {
                (Expect::Object, Some('{')) => return Ok(true),
                (Expect::Item, Some('{')) => {
                    self.expect = Expect::Comma;
                    return Ok(true);
                }
                (Expect::Object | Expect::End, None) => return Ok(false),
                (Expect::Comma, Some(',')) => Expect::Item,
                (Expect::Item | Expect::Comma, Some(']')) => Expect::End,
                (_, None) => return Err(self.window.place(0).error("the array is not closed; the file is cut short")),
                (_, Some(other)) => {
                    return Err(self.window.place(0).error(format!(
                        "unexpected {other:?}; the file must hold one array of objects, or one object after another, \
                         with no comments or code fences; if it is not JSON, pass --format"
                    )));
                }
            };
            self.window.consume(1);
        }
    }

    /// The length of the object at the start of the window, or `None` if the window cuts it off.
    fn object_length(&self) -> Result<Option<usize>> {
        let (mut depth, mut in_string, mut escaped) = (0, false, false);
        for (at, byte) in self.window.rest().bytes().enumerate() {
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = in_string,
                b'"' => in_string = !in_string,
                // No string holds a raw line end. Stopping here lets the parser report the missing quote.
                b'\n' if in_string => return Ok(Some(at + 1)),
                _ if in_string => {}
                b'{' | b'[' if depth == NESTING => {
                    let message = format!("{}: nested more than {NESTING} deep; flatten it", self.window.place(at));
                    return Err(Error::new(ErrorKind::Limit, message));
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 1 => return Ok(Some(at + 1)),
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        Ok(self.window.at_end().then_some(self.window.rest().len()))
    }

    fn fill(&mut self, record: &mut Record, length: usize) -> Result<()> {
        let object = &self.window.rest()[..length];
        let malformed = |error: serde_json::Error| {
            let line_start = object.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            let advice = "mend it; JSON has no comments, trailing commas or bare NaN";
            self.window.place(line_start).error(format!("malformed JSON ({cause}); {advice}"))
        };
        let Members(members) = serde_json::from_str(object).map_err(malformed)?;
        record.restart(self.window.line());
        self.objects += 1;
        if self.objects == 1 && self.expect == Expect::Object && is_wrapper(&members) {
            self.wrapper = Some(self.window.place(0));
        }
        for (key, value) in members {
            let column = match self.columns.get(&key) {
                Some(&column) => column,
                None => {
                    let wanted = name_key(&key);
                    let column = self.names.iter().position(|name| name_key(name) == wanted).unwrap_or_else(|| {
                        self.names.push(key.trim().to_owned());
                        self.last_seen.push(0);
                        self.names.len() - 1
                    });
                    limits::check_columns(self.names.len(), self.window.place(0))?;
                    *self.columns.entry(key).or_insert(column)
                }
            };
            if std::mem::replace(&mut self.last_seen[column], self.objects) == self.objects {
                let cause = format!("the key `{}` comes twice, in some letter case; rename one", self.names[column]);
                return Err(self.window.place(0).error(cause));
            }
            let text = value.get();
            match text.as_bytes()[0] {
                b'n' => {}
                b'{' | b'[' => record.push(Cell { column, text, syntax: Syntax::Nested }),
                b'"' => {
                    let text: String = serde_json::from_str(text).map_err(malformed)?;
                    record.push(Cell { column, text: &text, syntax: Syntax::String });
                }
                _ => record.push(Cell { column, text, syntax: Syntax::Literal }),
            }
        }
        Ok(())
    }
}

impl Records for Reader {
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if !self.find_object()? {
            return Ok(false);
        }
        loop {
            if let Some(length) = self.object_length()? {
                self.window.check_length(length)?;
                self.fill(record, length)?;
                self.window.consume(length);
                return Ok(true);
            }
            self.window.grow()?;
        }
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn warnings(&self) -> Vec<String> {
        let advice = "if the rows are inside it, `unnest` them in a query, or save them as an array of objects";
        let alone = self.wrapper.iter().filter(|_| self.objects == 1);
        alone.map(|place| format!("{place}: the file is one object, so it makes one row; {advice}")).collect()
    }
}

/// Whether an object is like `{"data": [{...}]}`, or has an array or object for each column.
fn is_wrapper(members: &[(String, &RawValue)]) -> bool {
    let mut values = members.iter().map(|(_, value)| value.get());
    let holds_rows = |json: &str| json.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with('{'));
    values.clone().any(holds_rows) || (members.len() > 1 && values.all(|json| json.starts_with(['[', '{'])))
}
