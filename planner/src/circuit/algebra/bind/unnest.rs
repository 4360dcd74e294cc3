//! Binds `UNNEST`, of lists to any depth and of structs.

use arrow::datatypes::DataType;
use datafusion::{functions::core::expr_fn::get_field, logical_expr::Unnest};

use super::{Binder, BoundRel};
use crate::{
    Error, Result,
    circuit::algebra::{Col, Rel},
    dialect::functions::series,
};

impl<'a> Binder<'a> {
    pub(super) fn unnest(&mut self, unnest: &'a Unnest) -> Result<BoundRel> {
        let BoundRel { mut rel, output: input, .. } = self.plan(&unnest.input)?;

        // The deepest lists are unnested first, so that all of them reach their elements in the last round.
        let requests = &unnest.list_type_columns;
        let mut opened: Vec<_> = requests.iter().map(|(position, _)| input[*position]).collect();
        for round in (1..=requests.iter().map(|(_, request)| request.depth).max().unwrap_or(0)).rev() {
            let mut lists = vec![];
            for (list, (_, request)) in opened.iter_mut().zip(requests).filter(|(_, (_, r))| r.depth >= round) {
                let (DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _)) =
                    self.columns.data_type(*list).clone()
                else {
                    return Err(Error::Invalid("UNNEST takes a list".into()));
                };
                let element = self.columns.add(&request.output_column.name, field.data_type().clone());
                let list = std::mem::replace(list, element);
                lists.push((element, self.series_bounds(&mut rel, list)?.unwrap_or(list)));
            }
            rel = Rel::Unnest { input: Box::new(rel), lists, nulls: unnest.options.null_handling };
        }

        let mut output = vec![];
        let mut members = vec![];
        for (position, column) in input.into_iter().enumerate() {
            let elements = opened.iter().zip(requests).filter(|(_, request)| request.0 == position);
            match self.columns.data_type(column).clone() {
                DataType::Struct(fields) if unnest.struct_type_columns.contains(&position) => {
                    for field in &fields {
                        let member = self.columns.define(field.name(), get_field(column.expr(), field.name()))?;
                        output.push(member.0);
                        members.push(member);
                    }
                }
                _ if elements.clone().next().is_some() => output.extend(elements.map(|(element, _)| element)),
                _ => output.push(column),
            }
        }
        Ok(BoundRel::unordered(rel.map(members), output))
    }

    /// If `rel` ends by computing `list` as a series, adds a column of its bounds, so that the list need not be built.
    fn series_bounds(&mut self, rel: &mut Rel, list: Col) -> Result<Option<Col>> {
        let Rel::Map { exprs, .. } = rel else { return Ok(None) };
        let Some((_, expr)) = exprs.iter().find(|(column, _)| *column == list) else { return Ok(None) };
        let Some(bounds) = series::bounds(expr, &self.columns)? else { return Ok(None) };
        let name = self.columns.field(list).name().clone();
        let (column, bounds) = self.columns.define(&name, bounds)?;
        exprs.push((column, bounds));
        Ok(Some(column))
    }
}
