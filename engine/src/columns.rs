//! The ways to name one column or several.

/// One column name or several: `"id"`, `["a", "b"]`, or a slice or `Vec` of names.
pub trait Columns {
    /// The names, in order.
    fn into_names(self) -> Vec<String>;
}

impl Columns for &str {
    fn into_names(self) -> Vec<String> {
        vec![self.to_owned()]
    }
}

impl Columns for String {
    fn into_names(self) -> Vec<String> {
        vec![self]
    }
}

impl<S: AsRef<str>> Columns for &[S] {
    fn into_names(self) -> Vec<String> {
        self.iter().map(|name| name.as_ref().to_owned()).collect()
    }
}

impl<S: AsRef<str>, const N: usize> Columns for [S; N] {
    fn into_names(self) -> Vec<String> {
        self.as_slice().into_names()
    }
}

impl<S: AsRef<str>> Columns for Vec<S> {
    fn into_names(self) -> Vec<String> {
        self.as_slice().into_names()
    }
}

impl<S: AsRef<str>> Columns for &Vec<S> {
    fn into_names(self) -> Vec<String> {
        self.as_slice().into_names()
    }
}

/// No columns, as in `accumulate((), ...)` for one group.
impl Columns for () {
    fn into_names(self) -> Vec<String> {
        Vec::new()
    }
}

/// The keys of a join. Any [`Columns`] converts into it, for names that both sides have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct On(pub(crate) Vec<(String, String)>);

impl On {
    /// Differently named keys, each a left and a right column: `On::pairs([("customer_id", "id")])`.
    pub fn pairs(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self(pairs.into_iter().map(|(left, right)| (left.into(), right.into())).collect())
    }
}

impl<C: Columns> From<C> for On {
    fn from(shared: C) -> Self {
        Self(shared.into_names().into_iter().map(|name| (name.clone(), name)).collect())
    }
}
