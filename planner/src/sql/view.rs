//! Reads a view, by binding its query in place of its name.

use std::mem::take;

use super::{Binder, Relation, limits, parse::SqlTokens};
use crate::{Result, catalog::View, dialect::types::INTEGER, error::invalid};

impl Binder<'_> {
    /// Binds the query of `view`. It sees none of the names of the query that reads it.
    pub(super) fn read_view(&mut self, view: View) -> Result<Relation> {
        let name = view.full_name();
        if self.open_views.contains(&view) {
            return Err(invalid!("the view `{name}` reads itself; change it, or one of the views that it reads"));
        }
        if self.open_views.len() >= limits::MAX_NESTING {
            return Err(limits::too_deep());
        }
        let tokens = SqlTokens::new(&view.sql)?;
        // An edit to the view is an edit to each definition that reads it.
        self.view_tokens.extend(tokens.normal_form.iter().cloned());
        self.source_bytes += tokens.bytes;

        let ctes = take(&mut self.ctes);
        let enclosing = take(&mut self.enclosing);
        // A line and column of the view's text would be mistaken for those of the reader's.
        let had_position = std::mem::replace(&mut self.error_has_position, true);
        self.open_views.push(view.clone());
        let rows = tokens.query().and_then(|query| self.whole_query(&query, None));
        self.open_views.pop();
        self.error_has_position = had_position;
        self.enclosing = enclosing;
        self.ctes = ctes;

        let mut rows = rows.map_err(|error| error.reworded(|text| format!("in the view `{name}`: {text}")))?;
        rows.columns.retain(|column| !column.hidden);
        for column in &mut rows.columns {
            column.table = vec![view.pond.clone(), view.name.clone()];
            if column.value.ty.is_null() {
                column.value = column.value.clone().cast(&INTEGER)?;
            }
        }
        let rows = self.project(rows.plan, rows.columns, rows.order)?;
        limits::check_plan(&rows.plan)?;
        self.requalified(rows, &view.name)
    }
}
