//! Functions of numbers.
//!
//! Functions with inexact results come from the `libm` crate. Rust's standard library calls the system's maths library,
//! whose last digit depends on the processor.

use std::{
    f64::consts::{E, PI},
    sync::Arc,
};

use arrow::{
    array::{ArrayRef, AsArray},
    datatypes::{DataType, Float64Type},
};
use datafusion::functions::expr_fn::random;

use super::{
    Function,
    arithmetic::{BitOp, Op, bitwise},
    time::require_timestamps,
};
use crate::{
    Result,
    cast::{coerce::common_type, rescale},
    error::invalid,
    kernel::{Call, Role, Value},
    scalars,
    types::{BIGINT, BOOLEAN, DOUBLE, HUGEINT, INTEGER, MAX_DIGITS, decimal, digits, is_moment, is_whole},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("abs", abs),
    ("round", |call| round(call, Rounding::HalfAway)),
    ("round_even roundbankers", |call| round(call, Rounding::HalfEven)),
    ("trunc", |call| round(call, Rounding::ToZero)),
    ("floor", |call| round(call, Rounding::Down)),
    ("ceil ceiling", |call| round(call, Rounding::Up)),
    ("sign", |call| {
        let sign =
            call.of(&[DOUBLE])?.map(INTEGER, |row| i32::from(row.float(0) > 0.0) - i32::from(row.float(0) < 0.0));
        sign?.try_cast(&DataType::Int8)
    }),
    ("sqrt", |call| unary_float(call, f64::sqrt)),
    ("cbrt", |call| unary_float(call, libm::cbrt)),
    ("exp", |call| unary_float(call, exp)),
    ("ln", |call| unary_float(call, libm::log)),
    ("log2", |call| unary_float(call, libm::log2)),
    ("log10", |call| unary_float(call, libm::log10)),
    ("log", |call| {
        if call.args.len() < 2 {
            unary_float(call, libm::log10)
        } else {
            binary_float(call, |base, x| libm::log10(x) / libm::log10(base))
        }
    }),
    ("pow power", |call| binary_float(call, pow)),
    ("sin", |call| unary_float(call, libm::sin)),
    ("cos", |call| unary_float(call, libm::cos)),
    ("tan", |call| unary_float(call, libm::tan)),
    ("cot", |call| unary_float(call, |x| 1.0 / libm::tan(x))),
    ("asin", |call| unary_float(call, libm::asin)),
    ("acos", |call| unary_float(call, libm::acos)),
    ("atan", |call| unary_float(call, libm::atan)),
    ("atan2", |call| binary_float(call, libm::atan2)),
    ("sinh", |call| unary_float(call, libm::sinh)),
    ("cosh", |call| unary_float(call, libm::cosh)),
    ("tanh", |call| unary_float(call, libm::tanh)),
    ("asinh", |call| unary_float(call, libm::asinh)),
    ("acosh", |call| unary_float(call, libm::acosh)),
    ("atanh", |call| unary_float(call, libm::atanh)),
    ("degrees", |call| unary_float(call, |x| x * (180.0 / PI))),
    ("radians", |call| unary_float(call, |x| x * (PI / 180.0))),
    ("even", |call| unary_float(call, |x| ((x.abs() / 2.0).ceil() * 2.0).copysign(x))),
    ("pi", |call| call.exactly().map(|[]| Value::constant(PI))),
    ("random", |call| call.exactly().map(|[]| Value::new(random(), DOUBLE))),
    ("isnan", |call| call.of(&[DOUBLE])?.map(BOOLEAN, |row| row.float(0).is_nan())),
    ("isinf", |call| match is_moment(call.ty(0)) {
        true => scalars::call("isfinite", call.args)?.not(),
        false => call.of(&[DOUBLE])?.map(BOOLEAN, |row| row.float(0).is_infinite()),
    }),
    ("isfinite", |call| match is_moment(call.ty(0)) {
        true => require_timestamps(call, 1)?.map(BOOLEAN, |row| row.moment(0).is_some()),
        false => call.of(&[DOUBLE])?.map(BOOLEAN, |row| row.float(0).is_finite()),
    }),
    ("add date_add", |call| operator(&call, Op::Add)),
    ("subtract", |call| operator(&call, Op::Subtract)),
    ("multiply", |call| operator(&call, Op::Multiply)),
    ("divide", |call| operator(&call, Op::IntegerDivide)),
    ("mod", |call| operator(&call, Op::Remainder)),
    ("fdiv", |call| scalars::call("floor", [operator(&call, Op::Divide)?])),
    ("fmod", |call| match common_type(&call.args, "fmod")? {
        DataType::Float32 => binary_float(call, floored_remainder)?.try_cast(&DataType::Float32),
        _ => binary_float(call, floored_remainder),
    }),
    ("gamma", |call| unary_float(call, libm::tgamma)),
    ("lgamma", |call| unary_float(call, libm::lgamma)),
    ("signbit", |call| {
        call.of(&[DOUBLE])?.map(BOOLEAN, |row| row.float(0).is_sign_negative() && !row.float(0).is_nan())
    }),
    ("bit_count", |call| {
        let bits = 8 * call.ty(0).primitive_width().unwrap_or(8).min(16);
        let name = format!("bit_count_{bits}");
        let count = Call::new(name, call.of(&[HUGEINT])?.args)
            .map(INTEGER, move |row| (row.unscaled(0) << (128 - bits)).count_ones() as i32);
        count?.try_cast(&DataType::Int8)
    }),
    ("factorial", |call| {
        call.of(&[BIGINT])?.checked(HUGEINT, |row| {
            (0..=33).contains(&row.int(0)).then(|| (1..=i128::from(row.int(0))).product::<i128>())
        })
    }),
    ("xor", |call| bitwise(BitOp::Xor, call.args)),
    ("gcd greatest_common_divisor", |call| {
        call.of(&[BIGINT, BIGINT])?.checked(BIGINT, |row| gcd(row.int(0), row.int(1)))
    }),
    ("lcm least_common_multiple", |call| {
        call.of(&[BIGINT, BIGINT])?.checked(BIGINT, |row| {
            row.int(0).checked_div(gcd(row.int(0), row.int(1))?).unwrap_or(0).checked_mul(row.int(1))?.checked_abs()
        })
    }),
];

/// Binds a function that is another name for an arithmetic operator, such as `add`.
fn operator(call: &Call, op: Op) -> Result<Value> {
    call.exactly().and_then(|[left, right]| op.apply(left, right))
}

/// Binds a function from one DOUBLE to a DOUBLE.
fn unary_float(call: Call, function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Result<Value> {
    call.of(&[DOUBLE])?.batches(DOUBLE, false, move |operands| {
        Ok(Arc::new(operands.arrays[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(&function)) as ArrayRef)
    })
}

/// Binds a function from two DOUBLEs to a DOUBLE.
fn binary_float(call: Call, function: fn(f64, f64) -> f64) -> Result<Value> {
    call.of(&[DOUBLE, DOUBLE])?.map(DOUBLE, move |row| function(row.float(0), row.float(1)))
}

/// `libm::exp` may be off by one unit in the last place, and it is for `exp(1)`. Users expect exactly e there.
fn exp(x: f64) -> f64 {
    if x == 1.0 { E } else { libm::exp(x) }
}

/// `libm::pow` may be off by one unit in the last place, which shows in a result such as `pow(10, -5)`. So a power with a
/// small whole exponent is computed with twice the precision, and then rounded.
fn pow(base: f64, exponent: f64) -> f64 {
    if exponent == 2.0 {
        return base * base;
    }
    let estimate = libm::pow(base, exponent);
    // Near the ends of the range, the extra digits would underflow.
    if exponent.fract() != 0.0 || exponent.abs() > 1024.0 || !(1e-280..1e280).contains(&estimate.abs()) {
        return estimate;
    }
    // Each pair is a rounded value, and what that rounding lost.
    let multiply = |(a, a_lost): (f64, f64), (b, b_lost): (f64, f64)| {
        let product = a * b;
        let lost = a.mul_add(b, -product) + (a * b_lost + a_lost * b);
        let rounded = product + lost;
        (rounded, lost - (rounded - product))
    };
    let count = exponent.abs() as u32;
    let (power, lost) = (0..u32::BITS - count.leading_zeros()).rev().fold((1.0, 0.0), |power, bit| {
        let square = multiply(power, power);
        if count >> bit & 1 == 1 { multiply(square, (base, 0.0)) } else { square }
    });
    if exponent >= 0.0 {
        return power;
    }
    // One step of Newton's method corrects the reciprocal.
    let reciprocal = power.recip();
    reciprocal + reciprocal * ((-reciprocal).mul_add(power, 1.0) - reciprocal * lost)
}

/// The remainder of `x / y` with the sign of `y`. A zero result is always positive.
fn floored_remainder(x: f64, y: f64) -> f64 {
    let rest = x % y;
    if rest != 0.0 && (rest < 0.0) != (y < 0.0) { rest + y } else { rest + 0.0 }
}

/// The greatest common divisor, or `None` if it does not fit.
fn gcd(a: i64, b: i64) -> Option<i64> {
    if b == 0 { a.checked_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

/// Binds `abs`, whose result has the type of its argument. It fails for the least value of a signed integer type.
fn abs(call: Call) -> Result<Value> {
    let [Value { ty, .. }] = call.exactly()?;
    match ty {
        DataType::Decimal128(..) | HUGEINT => call.with_role(Role::AbsoluteValue).map(ty, |row| row.unscaled(0).abs()),
        DataType::Float32 => unary_float(call, f64::abs)?.try_cast(&ty),
        _ if ty.is_unsigned_integer() => call.exactly().map(|[value]| value),
        _ if ty.is_integer() => call
            .of(&[BIGINT])?
            .with_role(Role::AbsoluteValue)
            .checked(BIGINT, |row| row.int(0).checked_abs())?
            .cast(&ty),
        _ => unary_float(call, f64::abs),
    }
}

/// The direction in which a function rounds.
#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    /// To the nearest value, with a half going away from zero.
    HalfAway,
    /// To the nearest value, with a half going to the even digit.
    HalfEven,
    ToZero,
    Down,
    Up,
}

impl Rounding {
    /// Rounds `x` to `places` decimal places. A negative number of places rounds to tens, hundreds and so on.
    fn float(self, x: f64, places: i64) -> f64 {
        let factor = match usize::try_from(places).ok().and_then(|places| POWERS_OF_TEN.get(places)) {
            Some(factor) => *factor,
            None => libm::pow(10.0, (places as f64).abs()),
        };
        let scaled = if places < 0 { x / factor } else { x * factor };
        // Scaling can round a value to exactly a half, although it was not one: the float 2.835 is slightly less than
        // 2.835. `lost` is what that rounding dropped, and its sign says on which side the value really lies.
        let lost = if places > 0 && (scaled - scaled.trunc()).abs() == 0.5 { x.mul_add(factor, -scaled) } else { 0.0 };
        let whole = match self {
            Self::HalfAway | Self::HalfEven if lost != 0.0 => scaled + 0.5_f64.copysign(lost),
            Self::HalfAway => scaled.round(),
            Self::HalfEven => scaled.round_ties_even(),
            Self::ToZero => scaled.trunc(),
            Self::Down => scaled.floor(),
            Self::Up => scaled.ceil(),
        };
        match if places < 0 { whole * factor } else { whole / factor } {
            result if result.is_finite() => result.copysign(x),
            _ if places < 0 && x.is_finite() => 0.0,
            _ => x,
        }
    }

    /// `value / divisor`, rounded in this direction. The divisor is positive.
    fn quotient(self, value: i128, divisor: i128) -> i128 {
        // Most decimals fit 64 bits, where division is many times faster.
        let quotient = match (i64::try_from(value), i64::try_from(divisor)) {
            (Ok(value), Ok(divisor)) => (value / divisor).into(),
            _ => value / divisor,
        };
        let rest = (value - quotient * divisor).abs();
        let away = match self {
            Self::HalfAway => rest >= divisor - rest,
            Self::HalfEven => rest > divisor - rest || rest == divisor - rest && quotient & 1 == 1,
            Self::ToZero => false,
            Self::Down => rest > 0 && value < 0,
            Self::Up => rest > 0 && value > 0,
        };
        quotient + if away { value.signum() } else { 0 }
    }
}

/// The factors for the usual numbers of places, which are faster to look up than to compute.
const POWERS_OF_TEN: [f64; 10] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];

/// Binds `round`, `round_even`, `trunc`, `floor` or `ceil`. The last two take no number of places.
fn round(call: Call, rounding: Rounding) -> Result<Value> {
    let to_whole = matches!(rounding, Rounding::Down | Rounding::Up);
    if to_whole {
        call.exactly::<1>()?;
    }
    let call = call.or_default(1, Value::constant(0_i64));
    let ty = call.ty(0).clone();
    match digits(&ty) {
        Some(_) if is_whole(&ty) && !to_whole && call.args.get(1).and_then(Value::as_integer) >= Some(0) => {
            call.exactly().map(|[value, _]| Value { adapts: false, ..value })
        }
        Some(size) if !(to_whole && is_whole(&ty)) => {
            let rounded = round_decimal(call.of(&[decimal(size.0, size.1), BIGINT])?, rounding, size)?;
            if is_whole(&ty) { rounded.cast(&ty) } else { Ok(rounded) }
        }
        _ => {
            let rounded =
                call.of(&[DOUBLE, BIGINT])?.map(DOUBLE, move |row| rounding.float(row.float(0), row.int(1)))?;
            if ty == DataType::Float32 { rounded.try_cast(&ty) } else { Ok(rounded) }
        }
    }
}

/// Rounds a decimal of this precision and scale. The number of places must be a constant, since it sets the result's
/// scale.
fn round_decimal(call: Call, rounding: Rounding, (precision, scale): (u8, u8)) -> Result<Value> {
    let Some(places) = call.args[1].as_integer() else {
        return Err(invalid!("`{}` of a DECIMAL takes a constant number of places; or cast to DOUBLE", call.name));
    };
    let places = places.clamp(-i64::from(MAX_DIGITS) - 1, scale.into()) as i32;
    let kept = places.max(0) as u8;
    let ty = decimal(precision + u8::from(places < 0), kept);
    if places == i32::from(scale) && *call.ty(0) == ty {
        return call.batches(ty, false, |operands| operands.array(0));
    }
    let divisor = 10_i128.checked_pow((i32::from(scale) - places).cast_unsigned());
    let rounded = move |value| divisor.map_or(0, |divisor| rounding.quotient(value, divisor));
    if places >= 0 {
        return call.map(ty, move |row| rounded(row.unscaled(0)));
    }
    let restore = rescale(-places);
    let limit = 10_i128.pow(digits(&ty).map_or(0, |(digits, _)| digits.into()));
    call.checked(ty, move |row| restore(rounded(row.unscaled(0))).filter(|value| value.abs() < limit))
}
