//! Finding the objects that are a JSON file's rows, without parsing them.

use ripple_engine::{Error, ErrorKind, Result, internal::did_you_mean};

use crate::{
    input::text::window::{TextWindow, check_length},
    limits::NESTING,
};

/// What may come next in the file.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    /// The file's first value.
    First,
    /// Another value, as in JSON Lines.
    Another,
    /// An object or `]`.
    Item,
    /// `,` or `]`.
    Comma,
    /// The rest of the objects around the rows.
    WrapperEnd,
    End,
}

/// One pass over a JSON file's rows.
pub struct Objects {
    pub window: TextWindow,
    /// The keys that lead from each outermost object to its rows.
    path: Vec<String>,
    expect: Expect,
}

impl Objects {
    pub fn new(window: TextWindow, path: Vec<String>) -> Self {
        Self { window, path, expect: Expect::First }
    }

    /// Moves the window to the start of the next row and gives its length, for the caller to consume.
    pub fn next_length(&mut self) -> Result<Option<usize>> {
        loop {
            match (self.expect, self.peek()?) {
                (Expect::First | Expect::Another | Expect::End, None) => return Ok(None),
                (Expect::WrapperEnd, _) => {
                    self.leave_wrapper()?;
                    self.expect = Expect::Another;
                }
                (Expect::First | Expect::Another, Some(_)) if !self.path.is_empty() => {
                    self.enter_wrapper()?;
                    self.expect = Expect::WrapperEnd;
                    match self.peek()? {
                        Some('[') => self.step(Expect::Item),
                        Some('{') => return self.value_length().map(Some),
                        Some('n') => self.skip_value()?,
                        _ => return Err(self.window.place(0).error("--json-path must lead to an array of objects")),
                    }
                }
                (Expect::First | Expect::Another | Expect::Item, Some('{')) => {
                    self.expect = if self.expect == Expect::Item { Expect::Comma } else { Expect::Another };
                    return self.value_length().map(Some);
                }
                (Expect::First, Some('[')) | (Expect::Comma, Some(',')) => self.step(Expect::Item),
                (Expect::Item | Expect::Comma, Some(']')) => {
                    self.step(if self.path.is_empty() { Expect::End } else { Expect::WrapperEnd });
                }
                (_, other) => return Err(self.unexpected(other)),
            }
        }
    }

    /// The next character that is not a space.
    pub fn peek(&mut self) -> Result<Option<char>> {
        self.window.skip_while(|c| c.is_whitespace() || c == '\u{feff}')
    }

    /// Moves past one punctuation character.
    fn step(&mut self, next: Expect) {
        self.window.consume(1);
        self.expect = next;
    }

    /// The error for a character, or an end of the file, that cannot come here.
    fn unexpected(&self, found: Option<char>) -> Error {
        let Some(found) = found else {
            return self.window.place(0).error("an array or object is not closed; the file is cut short");
        };
        self.window.place(0).error(format!(
            "unexpected {found:?}; the file must hold one array of objects, or one object after another, with no \
             comments or code fences; if it is not JSON, pass --format"
        ))
    }

    /// Moves to the value at the end of the path.
    fn enter_wrapper(&mut self) -> Result<()> {
        for wanted in self.path.clone() {
            let missing = |window: &TextWindow, keys: &[String]| {
                let nearest = did_you_mean(&wanted, keys.iter().map(String::as_str));
                window.place(0).error(format!("--json-path names `{wanted}`, which is not a key here{nearest}"))
            };
            if self.peek()? != Some('{') {
                return Err(missing(&self.window, &[]));
            }
            self.window.consume(1);
            let mut keys = Vec::new();
            loop {
                match self.next_key()? {
                    Some(key) if key == wanted => break,
                    Some(key) => keys.push(key),
                    None => return Err(missing(&self.window, &keys)),
                }
                self.skip_value()?;
            }
        }
        Ok(())
    }

    /// Moves past the ends of the objects around the rows.
    fn leave_wrapper(&mut self) -> Result<()> {
        for _ in 0..self.path.len() {
            while self.next_key()?.is_some() {
                self.skip_value()?;
            }
        }
        Ok(())
    }

    /// Moves past the next key of an object and its colon, or else past the end of the object.
    fn next_key(&mut self) -> Result<Option<String>> {
        if self.peek()? == Some(',') {
            self.window.consume(1);
        }
        match self.peek()? {
            Some('"') => {}
            Some('}') => {
                self.window.consume(1);
                return Ok(None);
            }
            other => return Err(self.unexpected(other)),
        }
        let length = self.value_length()?;
        let key = serde_json::from_str(&self.window.rest()[..length]);
        let key = key.map_err(|error| self.window.place(0).error(format!("malformed JSON ({error})")))?;
        self.window.consume(length);
        match self.peek()? {
            Some(':') => self.window.consume(1),
            other => return Err(self.unexpected(other)),
        }
        Ok(Some(key))
    }

    fn skip_value(&mut self) -> Result<()> {
        self.peek()?;
        let length = self.value_length()?;
        self.window.consume(length);
        Ok(())
    }

    /// The length of the value at the start of the window.
    fn value_length(&mut self) -> Result<usize> {
        loop {
            let found = self.find_value_end()?;
            check_length(found.unwrap_or(self.window.rest().len()), || self.window.place(0))?;
            match found {
                Some(length) => return Ok(length),
                None => self.window.grow()?,
            }
        }
    }

    /// The length of the value at the start of the window, or `None` if the window does not hold all of it.
    fn find_value_end(&self) -> Result<Option<usize>> {
        let bytes = self.window.rest().as_bytes();
        let mut depth = 0;
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            match byte {
                b'"' => match string_end(bytes, at) {
                    // No string holds a raw line end. Stopping there lets the parser report the missing quote.
                    Some(end) if depth == 0 || bytes[end] == b'\n' => return Ok(Some(end + 1)),
                    Some(end) => at = end,
                    None => break,
                },
                b'{' | b'[' if depth == NESTING => {
                    let message = format!("{}: nested more than {NESTING} deep; flatten it", self.window.place(at));
                    return Err(Error::new(ErrorKind::Limit, message));
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' | b',' if depth == 0 => return Ok(Some(at)),
                b'}' | b']' if depth == 1 => return Ok(Some(at + 1)),
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            at += 1;
        }
        Ok(self.window.at_end().then_some(bytes.len()))
    }
}

/// The position of the quote, or else the line end, that ends the string at `opening`.
fn string_end(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += memchr::memchr3(b'"', b'\\', b'\n', bytes.get(at..)?)?;
        if bytes[at] != b'\\' {
            return Some(at);
        }
        at += 2;
    }
}
