//! Every metric from its definition, in rational numbers. It shares no code or formula with the engine.

use std::cmp::Ordering;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{One, Signed, ToPrimitive, Zero};

use super::data::{Cell, Reading};

/// What a result must be.
#[derive(Debug)]
pub enum Expected {
    Exactly(Cell),
    /// This float, or one of the two floats next to it.
    WithinOneUlp(f64),
    /// This float, up to the rounding of ordinary arithmetic on values of the given size.
    Near(f64, f64),
}

impl Expected {
    /// Whether `got` is close enough.
    pub fn accepts(&self, got: &Cell) -> bool {
        match (self, got) {
            (Self::Exactly(wanted), _) => wanted == got,
            (Self::WithinOneUlp(wanted), Cell::Float(got)) => wanted.to_bits().abs_diff(*got) <= 1,
            (Self::Near(wanted, size), Cell::Float(got)) => (wanted - f64::from_bits(*got)).abs() <= 1e-12 * size,
            _ => false,
        }
    }
}

const NULL: Expected = Expected::Exactly(Cell::Null);

fn float(value: f64) -> Expected {
    Expected::Exactly(Cell::float(value))
}

/// A number as a fraction, or `None` if it is infinite or NaN.
fn exact(cell: &Cell) -> Option<BigRational> {
    match cell {
        Cell::Int(value) => Some(BigInt::from(*value).into()),
        Cell::Decimal(value, scale) => Some(BigRational::new((*value).into(), BigInt::from(10).pow(*scale))),
        Cell::Float(bits) => BigRational::from_float(f64::from_bits(*bits)),
        other => panic!("{other:?} is not a number"),
    }
}

/// A number as the nearest float.
fn rough(cell: &Cell) -> f64 {
    if let Cell::Float(bits) = cell { f64::from_bits(*bits) } else { rounded(&exact(cell).unwrap()) }
}

fn rounded(value: &BigRational) -> f64 {
    value.to_f64().unwrap()
}

/// The square root, computed to 500 binary places. That is enough to round every value in these tests correctly.
fn root(value: &BigRational) -> f64 {
    rounded(&BigRational::new_raw(((value.numer() << 1000usize) / value.denom()).sqrt(), BigInt::one() << 500))
}

/// The values of `columns`, in the rows where none of them is NULL.
fn complete<const N: usize>(rows: &[&Reading], columns: [&str; N]) -> Vec<[Cell; N]> {
    let cells = rows.iter().map(|row| columns.map(|column| row.cell(column)));
    cells.filter(|cells| !cells.contains(&Cell::Null)).collect()
}

/// Multiplies the cells of each row, and adds up the products. The error holds the result if it is infinite or NaN.
fn total<const N: usize>(rows: &[[Cell; N]]) -> Result<BigRational, f64> {
    let term = |cells: &[Cell; N]| cells.iter().map(exact).product::<Option<BigRational>>();
    let unbounded = rows.iter().filter(|cells| term(cells).is_none());
    match unbounded.map(|cells| cells.iter().map(rough).product::<f64>()).reduce(|a, b| a + b) {
        Some(unbounded) => Err(unbounded),
        None => Ok(rows.iter().filter_map(term).sum()),
    }
}

fn sum<const N: usize>(rows: &[[Cell; N]]) -> Expected {
    let scale = |cell: &Cell| match cell {
        Cell::Float(_) => None,
        Cell::Decimal(_, scale) => Some(*scale),
        _ => Some(0),
    };
    let Some(first) = rows.first() else { return NULL };
    match (total(rows), first.iter().map(scale).sum::<Option<u32>>()) {
        (Ok(total), Some(scale)) => {
            Expected::Exactly(Cell::Decimal((total * BigInt::from(10).pow(scale)).to_i128().unwrap(), scale))
        }
        (total, _) => float(total.map_or_else(|unbounded| unbounded, |total| rounded(&total))),
    }
}

fn product(rows: &[[Cell; 1]]) -> Expected {
    let signs = rows.iter().map(|[cell]| rough(cell)).map(|x| if x.is_normal() { x.signum() } else { x });
    match signs.product::<f64>() {
        _ if rows.is_empty() => NULL,
        sign if sign.is_normal() => {
            let (above, below): (Vec<_>, Vec<_>) =
                rows.iter().filter_map(|[cell]| Some(exact(cell)?.into_raw())).unzip();
            Expected::WithinOneUlp(rounded(&BigRational::new_raw(
                above.into_iter().product(),
                below.into_iter().product(),
            )))
        }
        degenerate => float(degenerate),
    }
}

/// One column's mean and each value's distance from it; `None` if a value is not finite.
fn deviations(rows: &[[Cell; 2]], column: usize) -> Option<(BigRational, Vec<BigRational>)> {
    let values: Vec<_> = rows.iter().map(|cells| exact(&cells[column])).collect::<Option<_>>()?;
    let mean = values.iter().sum::<BigRational>() / BigInt::from(values.len());
    Some((mean.clone(), values.into_iter().map(|value| value - &mean).collect()))
}

/// The variance, covariance, correlation or regression metric called `name`.
fn statistic(name: &str, rows: &[[Cell; 2]], population: bool) -> Expected {
    let is_fit = !matches!(name, "var" | "stddev" | "covariance");
    let divisor = BigInt::from(rows.len()) - usize::from(!population);
    if !divisor.is_positive() {
        return NULL;
    }
    let (x, y) = (deviations(rows, 0), deviations(rows, 1));
    let is_flat =
        |side: &Option<(_, Vec<BigRational>)>| side.as_ref().is_some_and(|(_, d)| d.iter().all(Zero::is_zero));
    if is_fit && is_flat(&x) || name == "pearson_correlation" && is_flat(&y) {
        return NULL;
    }
    let (Some((mean_x, x)), Some((mean_y, y))) = (x, y) else { return float(f64::NAN) };
    let dot = |a: &[BigRational], b: &[BigRational]| a.iter().zip(b).map(|(a, b)| a * b).sum::<BigRational>();
    let xy = dot(&x, &y);
    float(match name {
        "var" | "covariance" => rounded(&(xy / divisor)),
        "stddev" => root(&(xy / divisor)),
        "ols_slope" => rounded(&(xy / dot(&x, &x))),
        "ols_intercept" => rounded(&(mean_y - xy / dot(&x, &x) * mean_x)),
        _ => root(&(&xy * &xy / dot(&x, &x) / dot(&y, &y))).copysign(rounded(&xy)),
    })
}

/// The first column of the row whose second is least or greatest.
fn extreme(rows: Vec<[Cell; 2]>, greatest: bool) -> Cell {
    let direction = |order: Ordering| if greatest { order.reverse() } else { order };
    let order = |[a, p]: &[Cell; 2], [b, q]: &[Cell; 2]| direction(p.key().order(&q.key())).then(a.order(b));
    rows.into_iter().min_by(order).map_or(Cell::Null, |[result, _]| result)
}

/// Combines booleans or integers with AND if `all` is set, and otherwise with OR.
fn bits(rows: Vec<[Cell; 1]>, all: bool) -> Expected {
    let combined = rows.into_iter().map(|[cell]| cell).reduce(|a, b| match (a, b) {
        (Cell::Bool(a), Cell::Bool(b)) => Cell::Bool(if all { a && b } else { a || b }),
        (Cell::Int(a), Cell::Int(b)) => Cell::Int(if all { a & b } else { a | b }),
        other => panic!("{other:?} have no bits"),
    });
    Expected::Exactly(combined.unwrap_or(Cell::Null))
}

/// Splits `name(a, b)` into its name and arguments.
fn call(metric: &str) -> (&str, Vec<&str>) {
    let (name, args) = metric.strip_suffix(')').and_then(|call| call.split_once('(')).unwrap();
    (name, args.split(',').map(|arg| arg.trim_matches([' ', '[', ']'])).collect())
}

/// An `agg` metric, as `pond.toml` writes it, over a group.
pub fn aggregate(metric: &str, rows: &[&Reading]) -> Expected {
    let (name, args) = call(metric);
    let one = || complete(rows, [args[0]]);
    let twice = || complete(rows, [args[0], args[0]]);
    let two = || complete(rows, [args[0], args[1]]);
    let population = args.contains(&"'pop'");
    match name {
        "count" => Expected::Exactly(Cell::Int(rows.len() as i64)),
        "sum" | "weight_total" => sum(&one()),
        "weighted_sum" => sum(&two()),
        "product" => product(&one()),
        "mean" if one().is_empty() => NULL,
        "mean" => float(total(&one()).map_or_else(|x| x, |total| rounded(&(total / BigInt::from(one().len()))))),
        "weighted_average" => match (total(&two()), total(&two().into_iter().map(|[_, w]| [w]).collect::<Vec<_>>())) {
            (_, Err(_)) => float(f64::NAN),
            (_, Ok(weights)) if weights.is_zero() => NULL,
            (Ok(products), Ok(weights)) => float(rounded(&(products / weights))),
            (Err(unbounded), Ok(weights)) => float(unbounded / rounded(&weights)),
        },
        "min" | "max" => Expected::Exactly(extreme(twice(), name == "max").key()),
        "argmin" | "argmax" => Expected::Exactly(extreme(two(), name == "argmax")),
        "var" | "stddev" => statistic(name, &twice(), population),
        "bool_and" | "bit_and" | "bool_or" | "bit_or" => bits(one(), name.ends_with("and")),
        _ => statistic(name, &two(), population),
    }
}

/// An `acc` metric at the last of `rows`, which are a group's rows so far along `t`.
pub fn accumulate(metric: &str, rows: &[&Reading]) -> Expected {
    let (name, args) = call(metric);
    let number = |at: usize| args[at].parse::<f64>().unwrap();
    let cells = || rows.iter().map(|row| row.cell(args[0]));
    let present = || cells().filter(|cell| *cell != Cell::Null);
    let near = |value| Expected::Near(value, present().map(|cell| rough(&cell).abs()).fold(1.0, f64::max));
    match name {
        "sum" if present().next().is_none() => Expected::Exactly(Reading::zero_sum(args[0])),
        "first" => Expected::Exactly(present().next().unwrap_or(Cell::Null)),
        "prev" | "lag" => {
            let n = if name == "prev" { 1 } else { number(1) as usize };
            Expected::Exactly(cells().nth_back(n).unwrap_or(Cell::Null))
        }
        "ema" | "tema" => {
            let mut average: Option<f64> = None;
            for (i, cell) in cells().enumerate().filter(|(_, cell)| *cell != Cell::Null) {
                let gap = rows[i].t.zip(rows[i.saturating_sub(1)].t).map_or(0, |(now, before)| now - before);
                let alpha = if name == "ema" { number(1) } else { 1.0 - (-number(1) * gap as f64).exp() };
                average = Some(average.map_or(rough(&cell), |before| before + alpha * (rough(&cell) - before)));
            }
            average.map_or(NULL, near)
        }
        "convolution" if rows.len() < args.len() - 1 => NULL,
        "convolution" => {
            let terms = cells().rev().zip((1..args.len()).rev()).filter(|(cell, _)| *cell != Cell::Null);
            near(terms.map(|(cell, at)| rough(&cell) * number(at)).sum())
        }
        _ => aggregate(metric, rows),
    }
}
