//! Functions that take a file's path apart. They never look at a file.

use super::Function;
use crate::{
    Result,
    kernel::{Call, Value, rows::Row},
    logic::coalesce,
    types::{BOOLEAN, TEXT, list_of},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("parse_filename", |mut call| {
        if call.args.len() == 1 || call.args.len() == 2 && *call.ty(1) != BOOLEAN {
            call.args.insert(1, Value::constant(false));
        }
        let call = or_if_null(or_if_null(call, 1, Value::constant(false))?, 2, Value::constant("both_slash"))?;
        // The separators come second, as in the other functions.
        let mut call = call.of(&[TEXT, BOOLEAN, TEXT])?;
        call.args.swap(1, 2);
        call.args[2] = call.args[2].clone().cast(&crate::types::INTEGER)?;
        call.map(TEXT, |row| {
            let name = row.text(0).rsplit(separators(row)).next().unwrap_or_default();
            name.rsplit_once('.').filter(|_| row.int(2) != 0).map_or(name, |(stem, _)| stem).to_owned()
        })
    }),
    ("parse_dirname", |call| {
        with_separators(call)?
            .map(TEXT, |row| row.text(0).find(separators(row)).map_or("", |at| &row.text(0)[..at.max(1)]).to_owned())
    }),
    ("parse_dirpath", |call| {
        with_separators(call)?.map(TEXT, |row| match (row.text(0), row.text(0).rfind(separators(row))) {
            (root, Some(_)) if root.len() == 1 => root.to_owned(),
            (path, at) => path[..at.unwrap_or(0)].to_owned(),
        })
    }),
    ("parse_path", |call| {
        with_separators(call)?.map(list_of(TEXT), |row| {
            let path = row.text(0);
            let root = path.starts_with(separators(row)).then(|| &path[..1]);
            let parts = root.into_iter().chain(path.split(separators(row)).filter(|part| !part.is_empty()));
            parts.map(|part| Some(part.to_owned())).collect::<Vec<_>>()
        })
    }),
];

/// Checks that the arguments are a path and, optionally, the name of its separators.
fn with_separators(call: Call) -> Result<Call> {
    or_if_null(call, 1, Value::constant("both_slash"))?.of(&[TEXT, TEXT])
}

/// Puts `default` for the argument at `index` if that is missing, and in the rows where it is NULL.
fn or_if_null(call: Call, index: usize, default: Value) -> Result<Call> {
    let mut call = call.or_default(index, default.clone());
    if let Some(given) = call.args.get_mut(index) {
        *given = coalesce(vec![given.clone(), default])?;
    }
    Ok(call)
}

/// The separators that the row's second operand names. `system` is `/` on every machine.
fn separators(row: &Row) -> &'static [char] {
    match row.text(1) {
        "forward_slash" | "system" => &['/'],
        "backslash" => &['\\'],
        _ => &['/', '\\'],
    }
}
