//! Functions that encode bytes as text, decode them again, or hash them.

use arrow::datatypes::DataType;
use base64::{Engine, prelude::BASE64_STANDARD};
use datafusion::{
    functions::{crypto, expr_fn},
    logical_expr::ScalarUDF,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Function, call};
use crate::{
    Result,
    error::Outcome,
    kernel::{Call, Value},
    types::{BIGINT, BLOB, TEXT, UUID},
};

/// The characters that `url_encode` escapes.
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) const FUNCTIONS: &[Function] = &[
    ("encode", |c| c.of(&[TEXT])?.map(BLOB, |r| r.text(0).as_bytes().to_vec())),
    ("decode", |c| c.of(&[BLOB])?.try_map(TEXT, |r| text(r.blob(0).to_vec()))),
    ("url_encode", |c| c.of(&[TEXT])?.map(TEXT, |r| utf8_percent_encode(r.text(0), RESERVED_IN_URLS).to_string())),
    ("url_decode", |c| c.of(&[TEXT])?.try_map(TEXT, |r| text(percent_decode_str(r.text(0)).collect()))),
    ("base64 to_base64", |c| c.of(&[BLOB])?.map(TEXT, |r| BASE64_STANDARD.encode(r.blob(0)))),
    ("from_base64", |c| {
        c.of(&[TEXT])?
            .try_map(BLOB, |r| BASE64_STANDARD.decode(r.text(0)).map_err(|e| format!("malformed base64: {e}")))
    }),
    ("hex to_hex", |c| match c.ty(0) {
        ty if ty.is_integer() => c.of(&[BIGINT])?.map(TEXT, |r| format!("{:X}", r.int(0))),
        _ => Call::new("hex", [bytes(c)?]).map(TEXT, |r| hex::encode_upper(r.blob(0))),
    }),
    ("unhex from_hex", |c| {
        c.of(&[TEXT])?.try_map(BLOB, |r| {
            let padding = "0".repeat(r.text(0).len() % 2);
            hex::decode(padding + r.text(0)).map_err(|e| format!("malformed hexadecimal: {e}"))
        })
    }),
    ("md5", |c| Ok(digest(c, &crypto::md5(), DataType::Utf8View)?.standardised())),
    ("sha256", |c| Call::new("lower_hex", [digest(c, &crypto::sha256(), BLOB)?]).map(TEXT, |r| hex::encode(r.blob(0)))),
    ("uuid gen_random_uuid uuidv4", |c| c.exactly().and_then(|[]| Value::new(expr_fn::uuid(), TEXT).try_cast(&UUID))),
];

/// Decoded bytes as text, or an error if they are not UTF-8.
fn text(bytes: Vec<u8>) -> Outcome<String> {
    String::from_utf8(bytes).map_err(|_| "the decoded bytes are not UTF-8; wrap the call in try(…) to get NULL".into())
}

/// The call's only argument as a BLOB. Text gives its UTF-8 bytes.
fn bytes(c: Call) -> Result<Value> {
    if *c.ty(0) == BLOB { c.exactly().map(|[blob]| blob) } else { call("encode", c.of(&[TEXT])?.args) }
}

/// Applies one of DataFusion's hash functions, whose result has the type `returns`, to the call's argument.
fn digest(call: Call, function: &ScalarUDF, returns: DataType) -> Result<Value> {
    Ok(Value::new(function.call(vec![bytes(call)?.expr]), returns))
}
