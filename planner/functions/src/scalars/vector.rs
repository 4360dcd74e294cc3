//! Distances and products of lists of numbers.

use arrow::{
    array::{Array, AsArray},
    datatypes::{DataType, Float64Type},
};

use super::Function;
use crate::{
    Result,
    kernel::{Call, Value},
    types::{DOUBLE, list_of},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("list_distance array_distance", |call| {
        measure(call, |a, b| Some(a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + (a - b) * (a - b)).sqrt()))
    }),
    ("list_inner_product list_dot_product array_inner_product array_dot_product", |call| {
        measure(call, |a, b| Some(dot(a, b)))
    }),
    (
        "list_negative_inner_product list_negative_dot_product array_negative_inner_product array_negative_dot_product",
        |call| measure(call, |a, b| Some(-dot(a, b))),
    ),
    ("list_cosine_similarity array_cosine_similarity", |call| measure(call, cosine)),
    ("list_cosine_distance array_cosine_distance", |call| measure(call, |a, b| Some(1.0 - cosine(a, b)?))),
];

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
}

/// The cosine of the angle between two vectors. Empty ones have none.
fn cosine(a: &[f64], b: &[f64]) -> Option<f64> {
    (!a.is_empty()).then(|| (dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).clamp(-1.0, 1.0))
}

/// Binds a function of two equally long lists of numbers. Two lists of FLOATs give a FLOAT.
fn measure(call: Call, compute: fn(&[f64], &[f64]) -> Option<f64>) -> Result<Value> {
    let is_narrow = call.args.iter().all(|arg| arg.ty == list_of(DataType::Float32));
    let name = call.name.clone();
    let result = call.of(&[list_of(DOUBLE), list_of(DOUBLE)])?.rows(DOUBLE, true, move |row| {
        let (a, b) = (row.list(0), row.list(1));
        if a.len() != b.len() || a.null_count() + b.null_count() > 0 {
            return Err(format!("`{name}` takes two lists of one length, with no NULL in them"));
        }
        Ok(compute(a.as_primitive::<Float64Type>().values(), b.as_primitive::<Float64Type>().values()))
    })?;
    if is_narrow { result.try_cast(&DataType::Float32) } else { Ok(result) }
}
