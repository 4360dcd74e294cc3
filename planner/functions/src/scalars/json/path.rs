//! Paths into JSON: `$.a[0]."b c"[*]`, `/a/0`, or one key.

use crate::{error::Outcome, types::json::Json};

/// A parsed path: the way from the top of a JSON document to some values in it.
pub(super) struct Path(Vec<Step>);

/// One level of a path.
enum Step {
    /// The member of an object with this key.
    Key(String),
    /// The item of an array at this index, from 0. A negative index counts from the end.
    Index(i64),
    /// A part of a JSON pointer such as `/a/0`. It is an index in an array, and a key in an object.
    Either(String),
    /// `[*]`, every item of an array.
    EachItem,
    /// `.*`, every value of an object.
    EachMember,
}

impl Path {
    /// Parses a path in any of the three forms. `None` if it is not valid.
    pub fn parse(path: &str) -> Option<Self> {
        let Some(mut rest) = path.strip_prefix('$') else {
            let either = |part: &str| Step::Either(part.replace("~1", "/").replace("~0", "~"));
            let is_pointer = path.is_empty() || path.starts_with('/');
            return Some(Self(if is_pointer {
                path.split('/').skip(1).map(either).collect()
            } else {
                vec![Step::Key(path.into())]
            }));
        };
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let step;
            (step, rest) = if let Some(quoted) = rest.strip_prefix(".\"") {
                let (key, rest) = quoted.split_once('"').filter(|(key, _)| !key.contains('\\'))?;
                (Step::Key(key.into()), rest)
            } else if let Some(plain) = rest.strip_prefix('.') {
                match plain.split_at(plain.find(['.', '[']).unwrap_or(plain.len())) {
                    ("*", rest) => (Step::EachMember, rest),
                    (key, rest) => (!key.is_empty() && !key.starts_with('*')).then(|| (Step::Key(key.into()), rest))?,
                }
            } else {
                match rest.strip_prefix('[')?.split_once(']')? {
                    ("*", rest) => (Step::EachItem, rest),
                    (index, rest) => (Step::Index(index.trim_start_matches('#').parse().ok()?), rest),
                }
            };
            steps.push(step);
        }
        Some(Self(steps))
    }

    /// Whether it can lead to several values.
    pub fn has_wildcard(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::EachItem | Step::EachMember))
    }

    /// The values that it leads to in `text`.
    pub fn follow<'a>(&self, text: &'a str) -> Outcome<Vec<Json<'a>>> {
        self.0.iter().try_fold(vec![Json::parse(text)?], |values, step| {
            Ok(values.into_iter().map(|json| step.follow(json)).collect::<Outcome<Vec<_>>>()?.concat())
        })
    }
}

impl Step {
    /// The values that this level selects in `json`.
    fn follow<'a>(&self, json: Json<'a>) -> Outcome<Vec<Json<'a>>> {
        let found = match self {
            Self::EachItem => return json.items(),
            Self::EachMember => return Ok(json.members()?.into_iter().map(|(_, value)| value).collect()),
            Self::Index(index @ 0..) => json.items()?.into_iter().nth(*index as usize),
            Self::Index(back) => json.items()?.into_iter().nth_back(back.unsigned_abs() as usize - 1),
            Self::Either(index) if json.kind() == "ARRAY" => {
                let index = index.parse::<usize>().ok().filter(|number| number.to_string() == *index);
                json.items()?.into_iter().nth(index.unwrap_or(usize::MAX))
            }
            Self::Key(key) | Self::Either(key) => {
                json.members()?.into_iter().find(|(own, _)| own == key).map(|(_, value)| value)
            }
        };
        Ok(Vec::from_iter(found))
    }
}
