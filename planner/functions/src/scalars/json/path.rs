//! Paths into JSON: `$.a[0]."b c"[*]`, `/a/0`, or one key.

use crate::{error::RowResult, types::json::Json};

/// A parsed path: the way from the top of a JSON document to some values in it.
pub(super) struct Path(Vec<Segment>);

/// One level of a path.
enum Segment {
    /// The member of an object with this key.
    Key(String),
    /// The item of an array at this index, from 0. A negative index counts from the end.
    Index(i64),
    /// A part of a JSON pointer such as `/a/0`. It is an index in an array, and a key in an object.
    KeyOrIndex(String),
    /// `[*]`, every item of an array.
    EachItem,
    /// `.*`, every value of an object.
    EachMember,
}

impl Path {
    /// Parses a path in any of the three forms. `None` if it is not valid.
    pub fn parse(path: &str) -> Option<Self> {
        let Some(mut rest) = path.strip_prefix('$') else {
            let either = |part: &str| Segment::KeyOrIndex(part.replace("~1", "/").replace("~0", "~"));
            let is_pointer = path.is_empty() || path.starts_with('/');
            return Some(Self(if is_pointer {
                path.split('/').skip(1).map(either).collect()
            } else {
                vec![Segment::Key(path.into())]
            }));
        };
        let mut segments = Vec::new();
        while !rest.is_empty() {
            let segment;
            (segment, rest) = if let Some(quoted) = rest.strip_prefix(".\"") {
                let (key, rest) = quoted.split_once('"').filter(|(key, _)| !key.contains('\\'))?;
                (Segment::Key(key.into()), rest)
            } else if let Some(plain) = rest.strip_prefix('.') {
                match plain.split_at(plain.find(['.', '[']).unwrap_or(plain.len())) {
                    ("*", rest) => (Segment::EachMember, rest),
                    (key, rest) => {
                        (!key.is_empty() && !key.starts_with('*')).then(|| (Segment::Key(key.into()), rest))?
                    }
                }
            } else {
                match rest.strip_prefix('[')?.split_once(']')? {
                    ("*", rest) => (Segment::EachItem, rest),
                    (index, rest) => (Segment::Index(index.trim_start_matches('#').parse().ok()?), rest),
                }
            };
            segments.push(segment);
        }
        Some(Self(segments))
    }

    /// Whether it can lead to several values.
    pub fn has_wildcard(&self) -> bool {
        self.0.iter().any(|segment| matches!(segment, Segment::EachItem | Segment::EachMember))
    }

    /// The values that it leads to in `text`.
    pub fn follow<'a>(&self, text: &'a str) -> RowResult<Vec<Json<'a>>> {
        self.0.iter().try_fold(vec![Json::parse(text)?], |values, segment| {
            Ok(values.into_iter().map(|json| segment.follow(json)).collect::<RowResult<Vec<_>>>()?.concat())
        })
    }
}

impl Segment {
    /// The values that this level selects in `json`.
    fn follow<'a>(&self, json: Json<'a>) -> RowResult<Vec<Json<'a>>> {
        let found = match self {
            Self::EachItem => return json.items(),
            Self::EachMember => return Ok(json.members()?.into_iter().map(|(_, value)| value).collect()),
            Self::Index(index @ 0..) => json.items()?.into_iter().nth(*index as usize),
            Self::Index(back) => json.items()?.into_iter().nth_back(back.unsigned_abs() as usize - 1),
            Self::KeyOrIndex(index) if json.kind() == "ARRAY" => {
                let index = index.parse::<usize>().ok().filter(|number| number.to_string() == *index);
                json.items()?.into_iter().nth(index.unwrap_or(usize::MAX))
            }
            Self::Key(key) | Self::KeyOrIndex(key) => {
                json.members()?.into_iter().find(|(own, _)| own == key).map(|(_, value)| value)
            }
        };
        Ok(Vec::from_iter(found))
    }
}
