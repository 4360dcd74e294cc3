//! Functions that encode bytes as text, decode them again, or hash them.

use arrow::datatypes::DataType;
use base64::{Engine, prelude::BASE64_STANDARD};
use datafusion::{
    functions::{crypto, expr_fn},
    logical_expr::ScalarUDF,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Function;
use crate::{
    Result,
    error::RowResult,
    kernel::{Call, Value},
    scalars,
    types::{BIGINT, BLOB, HUGEINT, TEXT, UUID},
};

/// The characters that `url_encode` escapes.
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) const FUNCTIONS: &[Function] = &[
    ("encode", |call| call.of(&[TEXT])?.map(BLOB, |row| row.text(0).as_bytes().to_vec())),
    ("decode", |call| call.of(&[BLOB])?.try_map(TEXT, |row| text(row.blob(0).to_vec()))),
    ("url_encode", |call| {
        call.of(&[TEXT])?.map(TEXT, |row| utf8_percent_encode(row.text(0), RESERVED_IN_URLS).to_string())
    }),
    ("url_decode", |call| call.of(&[TEXT])?.try_map(TEXT, |row| text(percent_decode_str(row.text(0)).collect()))),
    ("base64 to_base64", |call| call.of(&[BLOB])?.map(TEXT, |row| BASE64_STANDARD.encode(row.blob(0)))),
    ("from_base64", |call| {
        call.of(&[TEXT])?.try_map(BLOB, |row| {
            BASE64_STANDARD.decode(row.text(0)).map_err(|error| format!("malformed base64: {error}"))
        })
    }),
    ("hex to_hex", |call| match call.ty(0) {
        &HUGEINT | DataType::UInt64 => call.of(&[HUGEINT])?.map(TEXT, |row| format!("{:X}", row.unscaled(0))),
        ty if ty.is_integer() => call.of(&[BIGINT])?.map(TEXT, |row| format!("{:X}", row.int(0))),
        _ => Call::new("hex", [bytes(call)?]).map(TEXT, |row| hex::encode_upper(row.blob(0))),
    }),
    ("unhex from_hex", |call| {
        call.of(&[TEXT])?.try_map(BLOB, |row| {
            let padding = "0".repeat(row.text(0).len() % 2);
            hex::decode(padding + row.text(0)).map_err(|error| format!("malformed hexadecimal: {error}"))
        })
    }),
    ("md5", |call| Ok(digest(call, &crypto::md5(), DataType::Utf8View)?.standardised())),
    ("md5_number_upper", |call| half_of_md5(call, 0)),
    ("md5_number_lower", |call| half_of_md5(call, 1)),
    ("sha1", |call| {
        Call::new("sha1", [bytes(call)?]).map(TEXT, |row| sha1_smol::Sha1::from(row.blob(0)).digest().to_string())
    }),
    ("sha256", |call| {
        Call::new("lower_hex", [digest(call, &crypto::sha256(), BLOB)?]).map(TEXT, |row| hex::encode(row.blob(0)))
    }),
    ("uuid gen_random_uuid uuidv4", |call| {
        call.exactly().and_then(|[]| Value::new(expr_fn::uuid(), TEXT).try_cast(&UUID))
    }),
];

/// The first (0) or the second (1) eight bytes of an MD5 digest, as a little-endian number.
fn half_of_md5(call: Call, half: usize) -> Result<Value> {
    Call::new(call.name.clone(), [scalars::call("md5", call.args)?]).map_or_null(DataType::UInt64, move |row| {
        Some(u64::from_str_radix(row.text(0).get(16 * half..16 * half + 16)?, 16).ok()?.swap_bytes())
    })
}

/// Decoded bytes as text, or an error if they are not UTF-8.
fn text(bytes: Vec<u8>) -> RowResult<String> {
    String::from_utf8(bytes).map_err(|_| "the decoded bytes are not UTF-8; wrap the call in try(…) to get NULL".into())
}

/// The call's only argument as a BLOB. Text gives its UTF-8 bytes.
fn bytes(call: Call) -> Result<Value> {
    if *call.ty(0) == BLOB {
        call.exactly().map(|[blob]| blob)
    } else {
        scalars::call("encode", call.of(&[TEXT])?.args)
    }
}

/// Applies one of DataFusion's hash functions, whose result has the type `returns`, to the call's argument.
fn digest(call: Call, function: &ScalarUDF, returns: DataType) -> Result<Value> {
    Ok(Value::new(function.call(vec![bytes(call)?.expr]), returns))
}
