//! A window of decoded text that slides over a file.

use std::io::BufRead;

use encoding_rs::{Decoder, DecoderResult, Encoding};
use ripple_engine::{Error, ErrorKind, Result};

use crate::{
    input::file::{InputFile, Place},
    limits::RECORD_BYTES,
};

const CHUNK: usize = 1 << 16;

/// The text from the start of the next record onwards. A reader that finds its record cut off calls
/// [`grow`](Self::grow) and starts that record again.
pub struct Window {
    file: InputFile,
    bytes: Box<dyn BufRead + Send>,
    decoder: Decoder,
    text: String,
    start: usize,
    at_end: bool,
    line: u64,
    after_return: bool,
}

impl Window {
    pub fn open(file: &InputFile, encoding: &'static Encoding) -> Result<Self> {
        Ok(Self {
            file: file.clone(),
            bytes: file.bytes()?,
            decoder: encoding.new_decoder_with_bom_removal(),
            text: String::new(),
            start: 0,
            at_end: false,
            line: 1,
            after_return: false,
        })
    }

    /// The text not yet consumed.
    pub fn rest(&self) -> &str {
        &self.text[self.start..]
    }

    /// Whether [`Self::rest`] reaches the end of the file.
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    /// The line on which [`Self::rest`] starts.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The place `offset` bytes into [`Self::rest`].
    pub fn place(&self, offset: usize) -> Place {
        self.file.at(self.line + line_ends(&self.rest().as_bytes()[..offset], self.after_return))
    }

    /// Moves past `length` bytes.
    pub fn consume(&mut self, length: usize) {
        let passed = &self.text.as_bytes()[self.start..][..length];
        self.line += line_ends(passed, self.after_return);
        self.after_return = passed.last().map_or(self.after_return, |&byte| byte == b'\r');
        self.start += length;
    }

    /// Moves past the characters that `skip` accepts, and gives the next one, if the file has more.
    pub fn skip_while(&mut self, skip: impl Fn(char) -> bool) -> Result<Option<char>> {
        loop {
            self.consume(self.rest().len() - self.rest().trim_start_matches(&skip).len());
            match self.rest().chars().next() {
                None if !self.at_end => self.grow()?,
                next => return Ok(next),
            }
        }
    }

    /// Moves past `count` lines, whatever they hold.
    pub fn skip_lines(&mut self, count: u64) -> Result<()> {
        while self.line <= count && self.skip_while(|c| c != '\n' && c != '\r')?.is_some() {
            self.consume(1);
        }
        Ok(())
    }

    /// Refuses a record, starting here, that is `length` bytes long or more.
    pub fn check_length(&self, length: usize) -> Result<()> {
        if length <= RECORD_BYTES {
            return Ok(());
        }
        let cause = "a record is longer than 64 MiB; look for a quote or bracket that is never closed, or use Parquet";
        Err(Error::new(ErrorKind::Limit, format!("{}: {cause}", self.place(0))))
    }

    /// Doubles the window, so that starting a long record again costs linear time in all.
    pub fn grow(&mut self) -> Result<()> {
        self.check_length(self.rest().len())?;
        self.text.drain(..std::mem::take(&mut self.start));
        let wanted = (self.text.len() * 2).clamp(CHUNK, RECORD_BYTES + CHUNK);
        while self.text.len() < wanted && !self.at_end {
            let bytes = self.bytes.fill_buf().map_err(|error| self.file.unreadable(error))?;
            self.at_end = bytes.is_empty();
            // No encoding takes more than three bytes of UTF-8 for one of its own.
            self.text.reserve(3 * bytes.len() + 16);
            let (result, read) = self.decoder.decode_to_string_without_replacement(bytes, &mut self.text, self.at_end);
            self.bytes.consume(read);
            if let DecoderResult::Malformed(..) = result {
                let cause = format!("this is not {} text; mend it, or pass --encoding", self.decoder.encoding().name());
                return Err(self.place(self.text.len()).error(cause));
            }
        }
        Ok(())
    }
}

/// Counts LF, CRLF and CR alike.
fn line_ends(text: &[u8], after_return: bool) -> u64 {
    let follows_return = |at: usize| at.checked_sub(1).map_or(after_return, |before| text[before] == b'\r');
    memchr::memchr2_iter(b'\n', b'\r', text).filter(|&at| text[at] == b'\r' || !follows_return(at)).count() as u64
}
