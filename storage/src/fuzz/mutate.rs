//! Small changes to sound input.

use rand::{Rng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

/// Changes `bytes` in one to three places.
pub fn bytes(rng: &mut StdRng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.random_range(1..4) {
        let mut stretch = || {
            let start = rng.random_range(0..=bytes.len());
            start..bytes.len().min(start + [1, 1, 1, 2, 4, 8, 16][rng.random_range(0..7)])
        };
        let place = stretch();
        let other = stretch();
        let new: Vec<u8> = match rng.random_range(0..8) {
            0 => bytes[place.clone()].iter().map(|byte| byte ^ 1 << rng.random_range(0..8)).collect(),
            1 => bytes[place.clone()].iter().map(|byte| byte.wrapping_add_signed(rng.random_range(-2..3))).collect(),
            2 => vec![*[0, 1, 2, 0x7F, 0x80, 0xFE, 0xFF].choose(rng).unwrap(); place.len()],
            3 => place.clone().map(|_| rng.random()).collect(),
            4 => bytes[other].to_vec(),
            5 => [&bytes[place.clone()], &bytes[other]].concat(),
            6 => Vec::new(),
            _ => return bytes.truncate(place.start),
        };
        bytes.splice(place, new);
    }
}

/// Changes one to three values anywhere in `root`, mostly to others of their kind.
pub fn json(rng: &mut StdRng, root: &mut Value) {
    for _ in 0..rng.random_range(1..4) {
        let mut places = Vec::new();
        pointers(root, String::new(), &mut places);
        let place = places.choose(rng).unwrap();
        let kind = std::mem::discriminant(root.pointer(place).unwrap());
        let is_alike = |other: &&Value| rng.random_bool(0.02) || std::mem::discriminant(*other) == kind;
        let others = Vec::from_iter(places.iter().filter_map(|other| root.pointer(other)).filter(is_alike));
        let other = Value::clone(others.choose(rng).unwrap());
        let value = root.pointer_mut(place).unwrap();
        match (&mut *value, rng.random_range(0..4)) {
            (_, 0) => *value = other,
            (Value::Number(number), 1) => {
                *value = json!(number.as_i64().unwrap_or(0).wrapping_add(rng.random_range(-2..3)))
            }
            (Value::Number(_) | Value::Null, 2) => {
                *value = json!(u64::MAX >> [0, 1, rng.random_range(0..64)][rng.random_range(0..3)])
            }
            (Value::Number(_) | Value::Null, _) => *value = json!([0, 1, 64, i64::MIN].choose(rng)),
            (Value::Bool(flag), _) => *flag = !*flag,
            (Value::String(text), _) => *text = WORDS.choose(rng).unwrap().to_string(),
            (Value::Array(items), 1) => items.extend(items.choose(rng).cloned()),
            (Value::Array(items), 2) => items.reverse(),
            (Value::Array(items), _) => items.retain(|_| rng.random()),
            (Value::Object(_), 1) => *value = Value::Null,
            (Value::Object(fields), 2) => {
                let copy = fields.values().next().cloned();
                fields.extend(copy.map(|copy| (WORDS.choose(rng).unwrap().to_string(), copy)));
            }
            (Value::Object(fields), _) => fields.retain(|_, _| rng.random_bool(0.8)),
        }
    }
}

const WORDS: &[&str] = &[
    "",
    "..",
    "a/b",
    "\0",
    "ID",
    "_duckstring_d",
    "plain",
    "append",
    "merge",
    "ledger",
    "BLOB",
    "DATE",
    "FLOAT",
    "UTINYINT",
];

fn pointers(value: &Value, pointer: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().zip(0..).for_each(|(item, at)| pointers(item, format!("{pointer}/{at}"), found))
        }
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(name, field)| pointers(field, format!("{pointer}/{}", name.replace('/', "~1")), found));
        }
        _ => {}
    }
    found.push(pointer);
}
