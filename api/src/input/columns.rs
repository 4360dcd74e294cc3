//! The names of columns.

/// The form in which column names are compared: lower case, with no spaces around it.
pub fn name_key(name: &str) -> String {
    name.trim().to_lowercase()
}

/// The name of the column at `index`, whose `header` may be empty.
pub fn column_name(header: &str, index: usize) -> String {
    if header.is_empty() { format!("column{}", index + 1) } else { header.to_owned() }
}
