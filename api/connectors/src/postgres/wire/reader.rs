//! Takes values from the front of a server's message.

use ripple_engine::{Error, ErrorKind, Result};

/// The part of a message that has not been read yet. Numbers are big-endian.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| malformed())
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Text after its length. A negative length stands for NULL.
    pub fn value(&mut self) -> Result<Option<&'a str>> {
        let Ok(length) = usize::try_from(self.i32()?) else { return Ok(None) };
        std::str::from_utf8(self.bytes(length)?).map(Some).map_err(|_| malformed())
    }

    /// Text that ends in a zero byte.
    pub fn name(&mut self) -> Result<&'a str> {
        let length = self.0.iter().position(|byte| *byte == 0).ok_or_else(malformed)?;
        std::str::from_utf8(&self.bytes(length + 1)?[..length]).map_err(|_| malformed())
    }
}

/// The error for a message that breaks the protocol.
#[cold]
pub fn malformed() -> Error {
    Error::new(ErrorKind::Storage, "the server's answer is not in PostgreSQL's protocol; check PGHOST and PGPORT")
}
