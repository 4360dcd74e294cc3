//! Which encoding a text file is in.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use ripple_engine::Result;

use crate::input::file::InputFile;

/// Western text has accents here and there. Other scripts put bytes above ASCII in longer runs than this.
const LONGEST_WESTERN_RUN: usize = 3;

/// The encoding that fits the whole file.
pub fn detect(file: &InputFile, warnings: &mut Vec<String>) -> Result<&'static Encoding> {
    let head = file.head()?;
    if head.starts_with(b"\xff\xfe\0\0") || head.starts_with(b"\0\0\xfe\xff") {
        return Err(file.error("this is UTF-32 text; save it as UTF-8"));
    }
    if let Some(encoding) = Encoding::for_bom(&head).map(|(encoding, _)| encoding).or_else(|| unmarked_utf16(&head)) {
        return Ok(encoding);
    }
    let census = Census::take(file)?;
    let Some(line) = census.first_invalid else { return Ok(UTF_8) };
    let place = file.at(line);
    if census.foreign {
        return Err(place.error(
            "the text is neither UTF-8 nor Windows-1252; name its encoding, as in --encoding windows-1251 or shift_jis",
        ));
    }
    if census.has_utf8 {
        return Err(place.error(
            "this line is not UTF-8, though other text in the file is; mend the line, or name the encoding with --encoding",
        ));
    }
    warnings.push(format!("{place}: not UTF-8, so the file is read as Windows-1252; pass --encoding if it is not"));
    Ok(WINDOWS_1252)
}

/// UTF-16 with no byte-order mark shows as a zero beside each ASCII character.
fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    let zeros = |offset| head.iter().skip(offset).step_by(2).filter(|&&byte| byte == 0).count();
    let (even, odd) = (zeros(0), zeros(1));
    let many = even.max(odd) * 8 > head.len() && even.min(odd) * 8 <= even.max(odd);
    many.then_some(if odd > even { UTF_16LE } else { UTF_16BE })
}

/// What the bytes above ASCII in a file look like.
#[derive(Default)]
struct Census {
    /// The first line that is not UTF-8.
    first_invalid: Option<u64>,
    /// Whether some run of them is valid UTF-8.
    has_utf8: bool,
    /// Whether some invalid run is unlike Windows-1252.
    foreign: bool,
}

impl Census {
    fn take(file: &InputFile) -> Result<Self> {
        let (mut census, mut line) = (Self::default(), 1);
        let (mut bytes, mut chunk) = (file.bytes()?, Vec::new());
        loop {
            let read = bytes.by_ref().take(1 << 16).read_to_end(&mut chunk).map_err(|error| file.unreadable(error))?;
            // The last character may continue in the next chunk.
            let unfinished = chunk.iter().rev().take(4).position(|&byte| byte >= 0xc0).filter(|_| read > 0);
            let whole = chunk.len() - unfinished.map_or(0, |back| back + 1);
            census.count(&chunk[..whole], line);
            line += memchr::memchr_iter(b'\n', &chunk[..whole]).count() as u64;
            chunk.drain(..whole);
            if read == 0 {
                return Ok(census);
            }
        }
    }

    fn count(&mut self, bytes: &[u8], line: u64) {
        let valid = Encoding::utf8_valid_up_to(bytes);
        if valid == bytes.len() {
            self.has_utf8 |= !bytes.is_ascii();
            return;
        }
        self.first_invalid.get_or_insert(line + memchr::memchr_iter(b'\n', &bytes[..valid]).count() as u64);
        for run in bytes.split(u8::is_ascii).filter(|run| !run.is_empty()) {
            if str::from_utf8(run).is_ok() {
                self.has_utf8 = true;
            } else {
                let unassigned = run.iter().any(|byte| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d));
                self.foreign |= unassigned || run.len() > LONGEST_WESTERN_RUN;
            }
        }
    }
}
