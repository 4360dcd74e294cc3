//! Argument types that accept one name or several.

/// One name or several, of columns, tables, Ponds or Ripples: `"id"`, `["a", "b"]`, or a slice or `Vec` of names.
pub trait IntoNames {
    /// The names, in order.
    fn into_names(self) -> Vec<String>;
}

impl IntoNames for &str {
    fn into_names(self) -> Vec<String> {
        vec![self.to_owned()]
    }
}

impl IntoNames for String {
    fn into_names(self) -> Vec<String> {
        vec![self]
    }
}

impl IntoNames for &String {
    fn into_names(self) -> Vec<String> {
        self.as_str().into_names()
    }
}

impl<S: AsRef<str>> IntoNames for &[S] {
    fn into_names(self) -> Vec<String> {
        self.iter().map(|name| name.as_ref().to_owned()).collect()
    }
}

impl<S: AsRef<str>, const N: usize> IntoNames for [S; N] {
    fn into_names(self) -> Vec<String> {
        self.as_slice().into_names()
    }
}

impl<S: AsRef<str>, const N: usize> IntoNames for &[S; N] {
    fn into_names(self) -> Vec<String> {
        self.as_slice().into_names()
    }
}

impl<S: AsRef<str>> IntoNames for Vec<S> {
    fn into_names(self) -> Vec<String> {
        self.as_slice().into_names()
    }
}

impl<S: AsRef<str>> IntoNames for &Vec<S> {
    fn into_names(self) -> Vec<String> {
        self.as_slice().into_names()
    }
}

/// No names, as in `accumulate((), ...)` for one group.
impl IntoNames for () {
    fn into_names(self) -> Vec<String> {
        Vec::new()
    }
}

/// The keys of a join. Any [`IntoNames`] converts into it, for names that both sides have.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct On(pub(crate) Vec<(String, String)>);

impl On {
    /// Differently named keys, each a left and a right column: `On::pairs([("customer_id", "id")])`.
    pub fn pairs(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self(pairs.into_iter().map(|(left, right)| (left.into(), right.into())).collect())
    }
}

impl<C: IntoNames> From<C> for On {
    fn from(shared: C) -> Self {
        Self(shared.into_names().into_iter().map(|name| (name.clone(), name)).collect())
    }
}
