//! Searches the bytes of a stored file for a secret, also inside Parquet's pages and an index's compressed blocks. It
//! uses none of Ripple's readers, so it also finds what no manifest or index points to.

use parquet::file::reader::{FileReader, SerializedFileReader};

/// It repeats itself, so compression hides it from a plain search.
pub const SECRET: &str = "QZXQZXQZXQZXQZXQZXQZXQZXQZXQZX";

/// Whether the file with these `bytes` holds the secret in any way.
pub fn holds_secret(bytes: &[u8]) -> bool {
    let unpacked = if bytes.starts_with(b"PAR1") { parquet_pages(bytes) } else { lz4_blocks(bytes) };
    shows_secret(bytes) || unpacked.iter().any(|bytes| shows_secret(bytes))
}

/// Whether `bytes` show a part of the secret: in either letter case, and as it is or as an index encodes text.
pub fn shows_secret(bytes: &[u8]) -> bool {
    // An entry leaves out the start that it shares with the one before, and Arrow's rows cut text every 8 bytes.
    let part = &SECRET[1..8];
    let encodings: [fn(u8) -> u8; 4] = [|byte| byte, |byte| byte + 1, |byte| !byte, |byte| !(byte + 1)];
    let forms = [part.to_owned(), part.to_lowercase()]
        .map(|text| encodings.map(|encode| text.bytes().map(encode).collect::<Vec<u8>>()));
    bytes.windows(part.len()).any(|window| forms.as_flattened().iter().any(|form| form == window))
}

/// The decompressed pages of a Parquet file. A copy in the cache has a checksum after the file's end.
fn parquet_pages(bytes: &[u8]) -> Vec<Vec<u8>> {
    let end = bytes.windows(4).rposition(|window| window == b"PAR1").unwrap() + 4;
    let file = SerializedFileReader::new(bytes::Bytes::copy_from_slice(&bytes[..end])).unwrap();
    let mut pages = Vec::new();
    for group in (0..file.num_row_groups()).map(|group| file.get_row_group(group).unwrap()) {
        for column in 0..group.num_columns() {
            pages.extend(group.get_column_page_reader(column).unwrap().map(|page| page.unwrap().buffer().to_vec()));
        }
    }
    pages
}

/// Whatever decompresses at any offset, as a length of four bytes followed by an LZ4 block.
fn lz4_blocks(bytes: &[u8]) -> Vec<Vec<u8>> {
    let block_at = |offset: usize| {
        let (size, packed) = bytes[offset..].split_first_chunk()?;
        Some(u32::from_le_bytes(*size) as usize).filter(|size| *size < 1 << 16).and_then(|size| lz4(packed, size))
    };
    (0..bytes.len()).filter_map(block_at).collect()
}

/// The first `size` bytes of the LZ4 block that `packed` starts with. A library would need to know where it ends.
fn lz4(packed: &[u8], size: usize) -> Option<Vec<u8>> {
    let mut input = packed.iter().copied();
    let length = |short: u8, input: &mut dyn Iterator<Item = u8>| {
        let mut length = usize::from(short);
        let mut goes_on = short == 15;
        while goes_on {
            let more = input.next()?;
            length += usize::from(more);
            goes_on = more == u8::MAX;
        }
        Some(length)
    };
    let mut out = Vec::new();
    loop {
        let token = input.next()?;
        let literals = length(token >> 4, &mut input)?;
        out.extend(input.by_ref().take(literals));
        if out.len() >= size {
            return Some(out);
        }
        let distance = usize::from(u16::from_le_bytes([input.next()?, input.next()?]));
        let from = out.len().checked_sub(distance).filter(|_| distance > 0)?;
        for at in from..from + length(token & 15, &mut input)? + 4 {
            out.push(out[at]);
        }
    }
}
