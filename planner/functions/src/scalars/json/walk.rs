//! The rows of `json_each` and `json_tree`.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, LargeStringArray, StringArray, StructArray, UInt64Array},
    datatypes::{DataType, Field, Fields},
};
use datafusion::error::DataFusionError;

use super::{Path, with_path};
use crate::{
    Result,
    error::{RowResult, invalid},
    kernel::{Call, Value, lists::lists_of, rows::check_bytes},
    types::{
        JSON, TEXT,
        json::{Json, string},
        list_of,
    },
};

/// One value in a document.
struct Node<'a> {
    key: Option<String>,
    value: Json<'a>,
    /// How many values and keys come before it in the document.
    id: u64,
    parent: Option<u64>,
    /// The paths to it and to the value that holds it.
    paths: [String; 2],
}

/// Binds `json_each`, or if `recursive`, `json_tree`, as a function that gives a list of their rows.
pub fn nodes(call: Call, recursive: bool) -> Result<Value> {
    let (call, path) = with_path(call)?;
    let start = call.constant_text(1, "path")?;
    let Some(path) = path.filter(|path| start.starts_with('$') && !path.has_wildcard()) else {
        return Err(invalid!("the path of `{}` must start with `$`, and have no wildcard", call.name));
    };
    if recursive && start != "$" {
        return Err(invalid!("`json_tree` takes no path; give it the result of `json_extract`"));
    }
    let names = ["key", "value", "type", "atom", "id", "parent", "fullkey", "path"];
    let types = [TEXT, JSON, TEXT, JSON, DataType::UInt64, DataType::UInt64, TEXT, TEXT];
    let fields: Fields = names.into_iter().zip(types).map(|(name, ty)| Field::new(name, ty, true)).collect();
    call.batches(list_of(DataType::Struct(fields.clone())), true, move |operands| {
        let documents = operands.arrays[0].as_string::<i32>().iter();
        let rows = documents.map(|text| text.map(|text| walk(text, &path, &start, recursive)).transpose());
        let rows = rows.collect::<RowResult<Vec<_>>>().map_err(DataFusionError::Execution)?;
        let nodes = || rows.iter().flatten().flatten();
        check_bytes(nodes().map(|node| node.paths[0].len()).sum())?;
        let atom =
            |node: &Node| (!matches!(node.value.kind(), "OBJECT" | "ARRAY" | "NULL")).then(|| node.value.minified());
        let columns: [ArrayRef; 8] = [
            Arc::new(nodes().map(|node| node.key.as_deref()).collect::<StringArray>()),
            Arc::new(nodes().map(|node| Some(node.value.minified())).collect::<LargeStringArray>()),
            Arc::new(nodes().map(|node| Some(node.value.kind())).collect::<StringArray>()),
            Arc::new(nodes().map(atom).collect::<LargeStringArray>()),
            Arc::new(nodes().map(|node| Some(node.id)).collect::<UInt64Array>()),
            Arc::new(nodes().map(|node| node.parent).collect::<UInt64Array>()),
            Arc::new(nodes().map(|node| Some(&node.paths[0])).collect::<StringArray>()),
            Arc::new(nodes().map(|node| Some(&node.paths[1])).collect::<StringArray>()),
        ];
        let lengths: Vec<_> = rows.iter().map(|row| Some(row.as_ref()?.len())).collect();
        lists_of(Arc::new(StructArray::try_new(fields.clone(), columns.into(), None)?), &lengths)
    })
}

/// The rows for the value that `path`, which is written `start`, leads to in `text`.
fn walk<'a>(text: &'a str, path: &Path, start: &str, recursive: bool) -> RowResult<Vec<Node<'a>>> {
    let tokens = Json::parse_shallow(text)?.tokens().map(|token| token.as_str());
    // Every value is a slice of `text`, so its address tells its place among the tokens.
    let starts: Vec<_> = tokens.filter(|token| !matches!(*token, "," | ":" | "]" | "}")).map(str::as_ptr).collect();
    let id = |json: Json| starts.partition_point(|start| *start < json.text().as_ptr()) as u64;
    let children = |node: &Node<'a>| -> RowResult<Vec<Node<'a>>> {
        let items =
            node.value.items()?.into_iter().enumerate().map(|(at, item)| (format!("[{at}]"), at.to_string(), item));
        let members = node.value.members()?.into_iter().map(|(key, value)| (step_to(&key), key, value));
        let child = |(step, key, value): (String, String, Json<'a>)| Node {
            key: Some(key),
            value,
            id: id(value),
            parent: recursive.then_some(node.id),
            paths: [format!("{}{step}", node.paths[0]), node.paths[0].clone()],
        };
        Ok(items.chain(members).map(child).collect())
    };
    let Some(value) = path.follow(text)?.pop() else { return Ok(Vec::new()) };
    let root = Node { key: None, value, id: id(value), parent: None, paths: [start.to_owned(), start.to_owned()] };
    if !recursive && matches!(value.kind(), "OBJECT" | "ARRAY") {
        return children(&root);
    }
    let (mut nodes, mut pending) = (Vec::new(), vec![root]);
    while let Some(node) = pending.pop() {
        pending.extend(children(&node)?.into_iter().rev());
        nodes.push(node);
    }
    Ok(nodes)
}

/// The part of a path that selects the member `key`.
fn step_to(key: &str) -> String {
    let is_plain = key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    format!(".{}", if is_plain { key.to_owned() } else { string(key) })
}
