//! Unpacks a file that is compressed or in an archive, and detects its format.

use std::io::{BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use ripple_engine::Result;
use zip::ZipArchive;

use super::{
    file::InputFile,
    notices::Notices,
    options::{InputFormat, ReadOptions},
};

const BUFFER_BYTES: usize = 1 << 16;
/// How many of the first bytes are used to detect the format.
const HEAD_BYTES: u64 = 1024;

/// The signature of a zip archive.
const ZIP: &[u8] = b"PK\x03\x04";
/// The signature of Excel workbooks from before 2007.
const OLE: &[u8] = b"\xd0\xcf\x11\xe0";
/// A tar archive has its signature at this offset.
const TAR: (usize, &[u8]) = (257, b"ustar");
const WEB_PAGE: &str = "a web page, as a failed download leaves; fetch the table again";
const ZERO_BYTES: &str = "line 1 has zero bytes, so this is not a text table, or it is UTF-16 with no byte-order mark; \
                          for that, pass --encoding utf-16le or --encoding utf-16be";
const UTF_32: &str = "UTF-32 text; save it as UTF-8";

/// The signatures of files that people pass by mistake, each with its description and advice.
const UNSUPPORTED_FORMATS: &[(&[u8], &str)] = &[
    (ZIP, "an archive inside an archive; unpack it"),
    (b"\xfd7zXZ\0", "compressed with xz; unpack it, or use gzip or zstd"),
    (b"BZh91AY", "compressed with bzip2; unpack it, or use gzip or zstd"),
    (b"\xff\xfe\0\0", UTF_32),
    (b"\0\0\xfe\xff", UTF_32),
    (b"Obj\x01", "an Avro file; export it as Parquet"),
    (b"<!DOCTYPE", WEB_PAGE),
    (b"<html", WEB_PAGE),
    (b"<?xml", "XML; export the table as CSV or JSON"),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    (b"SQLite format 3\0", "a SQLite database; export the table as CSV"),
    (b"```", "Markdown; remove the code fences around the table"),
    (b"%PDF-", "a PDF document, not a table"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Compression {
    Gzip,
    Zstd,
}

/// A file that can be read without regard to its compression.
#[derive(Debug, Clone)]
pub struct UnpackedFile {
    /// The file as the user named it.
    pub file: InputFile,
    /// The same file, or a copy of what its archive holds.
    contents: InputFile,
    compression: Option<Compression>,
    /// The extension of the unpacked file's name, in lower case.
    extension: String,
    /// The encoding that the options name or the file announces.
    pub encoding: Option<&'static Encoding>,
    pub has_byte_order_mark: bool,
    pub notices: Notices,
}

impl UnpackedFile {
    /// Opens `file`, and detects its format unless the options name one.
    pub fn open(file: &InputFile, options: &ReadOptions, notices: &Notices) -> Result<(Self, InputFormat)> {
        let mut unpacked = Self {
            file: file.clone(),
            contents: file.clone(),
            compression: None,
            extension: extension(&file.to_string()),
            encoding: None,
            has_byte_order_mark: false,
            notices: notices.clone(),
        };
        let mut head = unpacked.head()?;
        if head.starts_with(ZIP) && !unpacked.is_zipped_workbook()? {
            unpacked.unzip()?;
            head = unpacked.head()?;
        }
        unpacked.compression = match *head {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            // The second is a frame of metadata, which some compressors write first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
            _ => None,
        };
        if unpacked.compression.is_some() {
            head = unpacked.head()?;
        }
        let announced = Encoding::for_bom(&head).map(|(encoding, _)| encoding);
        unpacked.has_byte_order_mark = announced.is_some();
        unpacked.encoding = options.encoding.map(|given| given.0).or(announced);
        let format = options.format.map_or_else(|| unpacked.format(&head), Ok)?;
        let is_text = matches!(format, InputFormat::Csv | InputFormat::Tsv | InputFormat::Json);
        if is_text
            && unpacked.encoding.is_none()
            && head.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0)
        {
            return Err(file.error(ZERO_BYTES));
        }
        Ok((unpacked, format))
    }

    /// The same file with other contents, which are UTF-8.
    pub fn with_text(&self, text: impl Read) -> Result<Self> {
        let contents = self.file.clone().spooled(text)?;
        Ok(Self { contents, compression: None, encoding: Some(UTF_8), ..self.clone() })
    }

    /// The contents from their start.
    pub fn bytes(&self) -> Result<Box<dyn BufRead + Send>> {
        let raw = self.contents.raw()?;
        let unpacked: Box<dyn Read + Send> = match self.compression {
            None => Box::new(raw),
            Some(Compression::Gzip) => Box::new(MultiGzDecoder::new(raw)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(raw).map_err(|error| self.file.unreadable(error))?),
        };
        Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, unpacked)))
    }

    /// The contents for a reader that seeks. Compressed ones are copied first.
    pub fn seekable(&self) -> Result<InputFile> {
        if self.compression.is_some() { self.file.clone().spooled(self.bytes()?) } else { Ok(self.contents.clone()) }
    }

    /// Whether the name says that each line is a row.
    pub fn is_json_lines(&self) -> bool {
        ["jsonl", "ndjson"].contains(&self.extension.as_str())
    }

    /// The first bytes of the unpacked contents.
    pub fn head(&self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.bytes()?.take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| self.file.unreadable(error))?;
        Ok(head)
    }

    /// Whether the zip archive is an Excel or OpenDocument workbook.
    fn is_zipped_workbook(&self) -> Result<bool> {
        let archive = ZipArchive::new(self.seekable()?.raw()?).map_err(|error| self.file.unreadable(error))?;
        let has = |name| archive.index_for_name(name).is_some();
        Ok(has("[Content_Types].xml") || has("xl/workbook.xml") || (has("content.xml") && has("META-INF/manifest.xml")))
    }

    /// Replaces the contents with the one data file in the zip archive.
    fn unzip(&mut self) -> Result<()> {
        let mut archive = ZipArchive::new(self.contents.raw()?).map_err(|error| self.file.unreadable(error))?;
        // macOS adds hidden files to every archive that it makes.
        let is_data = |name: &str| {
            !name.ends_with('/')
                && !name.split('/').any(|part| part.starts_with('.') && part != "." || part == "__MACOSX")
        };
        let names = archive.file_names_raw().map(|name| String::from_utf8_lossy(name).into_owned());
        let entries: Vec<_> = names.enumerate().filter(|(_, name)| is_data(name)).collect();
        let [(index, name)] = entries.as_slice() else {
            let count = entries.len();
            return Err(self.file.error(format!("this zip archive holds {count} files, not one; unpack it")));
        };
        let entry = archive.by_index(*index).map_err(|error| self.file.error(format!("{error}; unpack it")))?;
        self.contents = self.file.clone().spooled(entry)?;
        self.extension = extension(name);
        Ok(())
    }

    /// The format that the contents show or, failing that, the name.
    fn format(&self, head: &[u8]) -> Result<InputFormat> {
        if head.starts_with(OLE) || (head.starts_with(ZIP) && self.is_zipped_workbook()?) {
            return Ok(InputFormat::Xlsx);
        }
        if let Some(what) = foreign(head) {
            return Err(self.file.error(format!("this is {what}")));
        }
        let mut marks = head.iter().filter(|byte| byte.is_ascii_graphic());
        let looks_like_json = matches!(
            (marks.next(), marks.next()),
            (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{' | b'[' | b']' | b'"'))
        );
        Ok(match self.extension.as_str() {
            _ if head.starts_with(b"PAR1\x15") => InputFormat::Parquet,
            _ if head.starts_with(b"ARROW1\0\0") || head.starts_with(&[0xff; 4]) => InputFormat::Arrow,
            "parquet" | "pq" => InputFormat::Parquet,
            "arrow" | "arrows" | "feather" | "ipc" => InputFormat::Arrow,
            "json" | "jsonl" | "ndjson" => InputFormat::Json,
            _ if looks_like_json => InputFormat::Json,
            _ => InputFormat::Csv,
        })
    }
}

/// The extension of `name`, not counting one for compression.
fn extension(name: &str) -> String {
    let name = name.to_lowercase();
    name.rsplit('.').find(|part| !["gz", "zst", "zstd"].contains(part)).unwrap_or_default().to_owned()
}

/// What a file that starts with `head` is, if it is in no format that can be read.
fn foreign(head: &[u8]) -> Option<&'static str> {
    if head.get(TAR.0..).is_some_and(|rest| rest.starts_with(TAR.1)) && head[..TAR.0].ends_with(&[0]) {
        return Some("a tar archive; unpack it");
    }
    let start = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let is_signed =
        |signature: &[u8]| start.get(..signature.len()).is_some_and(|own| own.eq_ignore_ascii_case(signature));
    UNSUPPORTED_FORMATS.iter().find(|(signature, _)| is_signed(signature)).map(|(_, what)| *what)
}
