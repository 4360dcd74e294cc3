//! A window of decoded text that slides over a file.

use std::{
    collections::HashSet,
    io::{BufRead, Cursor, Read},
};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use ripple_engine::{Error, ErrorKind, Result};

use crate::{
    input::{file::Place, unpacked::UnpackedFile},
    limits::RECORD_BYTES,
};

const MIN_WINDOW_BYTES: usize = 1 << 16;
/// How much the detector is shown, from the first byte that is not ASCII.
const DETECTION_BYTES: u64 = 1 << 14;

/// The text from the start of the next record onwards. A reader that finds its record cut off calls
/// [`grow`](Self::grow) and starts that record again.
pub struct TextWindow {
    unpacked: UnpackedFile,
    bytes: Box<dyn BufRead + Send>,
    /// `None` while the file has been all ASCII, which tells nothing about its encoding.
    decoder: Option<Decoder>,
    /// Whether the encoding was guessed, and is one in which any bytes are valid.
    accepts_any_bytes: bool,
    text: String,
    /// Where the text that is not yet consumed starts in `text`.
    start: usize,
    offset: usize,
    at_end: bool,
    line: u64,
    /// Whether the last consumed character was a CR, so that an LF after it is the same line end.
    after_return: bool,
}

impl TextWindow {
    /// Starts at the beginning of the file.
    pub fn open(unpacked: &UnpackedFile) -> Result<Self> {
        Ok(Self {
            unpacked: unpacked.clone(),
            bytes: unpacked.bytes()?,
            decoder: unpacked.encoding.map(Encoding::new_decoder_with_bom_removal),
            accepts_any_bytes: false,
            text: String::new(),
            start: 0,
            offset: 0,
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

    /// The bytes of text consumed so far.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The place `offset` bytes into [`Self::rest`].
    pub fn place(&self, offset: usize) -> Place {
        self.unpacked.file.at(self.line + line_ends(&self.rest().as_bytes()[..offset], self.after_return))
    }

    /// Moves past `length` bytes of [`Self::rest`].
    pub fn consume(&mut self, length: usize) {
        let passed = &self.text.as_bytes()[self.start..][..length];
        self.line += line_ends(passed, self.after_return);
        self.after_return = passed.last().map_or(self.after_return, |&byte| byte == b'\r');
        self.start += length;
        self.offset += length;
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

    /// Moves past the first `count` lines, whatever they hold.
    pub fn skip_lines(&mut self, count: u64) -> Result<()> {
        while self.line <= count && self.skip_while(|c| c != '\n' && c != '\r')?.is_some() {
            self.fill(2)?;
            self.consume(if self.rest().starts_with("\r\n") { 2 } else { 1 });
        }
        Ok(())
    }

    /// Moves to an [`offset`](Self::offset) that an earlier window on the same file reached.
    pub fn skip_to(&mut self, offset: usize) -> Result<()> {
        while self.offset < offset && self.skip_while(|_| false)?.is_some() {
            self.consume(self.rest().ceil_char_boundary(offset - self.offset));
        }
        Ok(())
    }

    /// Doubles the window. Because it doubles, parsing a long record again after each call takes linear time in all.
    pub fn grow(&mut self) -> Result<()> {
        let length = self.rest().len();
        self.fill((length * 2).clamp(MIN_WINDOW_BYTES, RECORD_BYTES.max(length) + MIN_WINDOW_BYTES))
    }

    /// Makes [`Self::rest`] at least `length` bytes long, or takes it to the end of the file.
    pub fn fill(&mut self, length: usize) -> Result<()> {
        if self.rest().len() < length {
            self.text.drain(..std::mem::take(&mut self.start));
        }
        while self.rest().len() < length && !self.at_end {
            self.decode_more()?;
        }
        Ok(())
    }

    /// Decodes one more buffer of the file.
    fn decode_more(&mut self) -> Result<()> {
        let bytes = self.bytes.fill_buf().map_err(|error| self.unpacked.file.unreadable(error))?;
        self.at_end = bytes.is_empty();
        let Some(decoder) = &mut self.decoder else {
            let ascii = Encoding::ascii_valid_up_to(bytes);
            let has_more = ascii < bytes.len();
            self.text.push_str(str::from_utf8(&bytes[..ascii]).expect("ASCII is UTF-8"));
            self.bytes.consume(ascii);
            return if has_more { self.detect_encoding() } else { Ok(()) };
        };
        // A single-byte encoding would turn the UTF-8 lines of a mixed file into wrong letters, with no error.
        let is_utf8 = |line: &[u8]| !line.is_ascii() && str::from_utf8(line).is_ok();
        if self.accepts_any_bytes && bytes.split(|&byte| byte == b'\n').any(is_utf8) {
            let cause = "some lines are UTF-8 and others are not; mend the file, or name its encoding with --encoding";
            return Err(self.place(self.rest().len()).error(cause));
        }
        self.text.reserve(decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(bytes.len()));
        let (result, read) = decoder.decode_to_string_without_replacement(bytes, &mut self.text, self.at_end);
        self.bytes.consume(read);
        if let DecoderResult::Malformed(..) = result {
            let cause = format!("this line is not {} text; mend it, or pass --encoding", decoder.encoding().name());
            return Err(self.place(self.rest().len()).error(cause));
        }
        Ok(())
    }

    /// Lets chardetng guess the encoding, at the first byte that is not ASCII.
    fn detect_encoding(&mut self) -> Result<()> {
        let mut sample = Vec::new();
        let read = self.bytes.by_ref().take(DETECTION_BYTES).read_to_end(&mut sample);
        let is_last = read.map_err(|error| self.unpacked.file.unreadable(error))? < DETECTION_BYTES as usize;
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        // The letters just before the sample belong to its first word.
        detector.feed(&self.text.as_bytes()[self.text.len().saturating_sub(16)..], false);
        detector.feed(&sample, is_last);
        // One or two signs, such as `£`, show no language. The detector then gets the hint of a Western web address.
        let letters: HashSet<_> = sample.iter().filter(|byte| !byte.is_ascii()).collect();
        let encoding = detector.guess((letters.len() < 3).then_some(b"uk"), Utf8Detection::Allow);
        if encoding != UTF_8 {
            let place = self.place(self.rest().len());
            let name = encoding.name();
            self.unpacked.notices.add(format!("{place}: not UTF-8, so it is read as {name}; --encoding overrides"));
        }
        self.decoder = Some(encoding.new_decoder_without_bom_handling());
        self.accepts_any_bytes = encoding.is_single_byte();
        let rest = std::mem::replace(&mut self.bytes, Box::new(std::io::empty()));
        self.bytes = Box::new(Cursor::new(sample).chain(rest));
        Ok(())
    }
}

/// Refuses a record at `place` that is `length` bytes long, if that is past the limit.
pub fn check_length(length: usize, place: impl FnOnce() -> Place) -> Result<()> {
    if length <= RECORD_BYTES {
        return Ok(());
    }
    let cause = "a record is longer than 64 MiB; look for a quote or bracket that is never closed, \
                 pass --json-path if the rows are inside a JSON object, or use Parquet";
    Err(Error::new(ErrorKind::Limit, format!("{}: {cause}", place())))
}

/// Counts LF, CRLF and CR alike. `after_return` says that the text follows a CR.
pub fn line_ends(text: &[u8], after_return: bool) -> u64 {
    let feeds = memchr::memchr_iter(b'\n', text).count();
    let lone_returns = memchr::memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n')).count();
    let counted_before = usize::from(after_return && text.starts_with(b"\n"));
    (feeds + lone_returns - counted_before) as u64
}
