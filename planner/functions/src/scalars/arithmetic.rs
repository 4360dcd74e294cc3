//! `+ - * / // %` and the bitwise operators. Overflow is an error, and `/` divides as floats.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, Datum, Decimal128Array},
    compute::{binary, kernels::numeric, try_binary},
    datatypes::{DataType, Decimal128Type, IntervalMonthDayNano as Interval},
    error::ArrowError,
};
use datafusion::common::{DataFusionError, ScalarValue};

use crate::{
    Result,
    cast::coerce::common_type,
    error::invalid,
    kernel::{Call, Role, Value, rows::Row},
    types::{
        BIGINT, DATE, DOUBLE, HUGEINT, INTEGER, INTERVAL, MAX_DIGITS, TIME, TIMESTAMP,
        calendar::{self, DAY},
        decimal, digits, duckdb_type_name, has_nanos, is_moment, is_whole, is_zoned, timestamp,
    },
};

/// An arithmetic operator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// `+`.
    Add,
    /// `-`.
    Subtract,
    /// `*`.
    Multiply,
    /// `/`, which always gives a float.
    Divide,
    /// `//`, which truncates the quotient of two integers.
    IntegerDivide,
    /// `%`.
    Remainder,
}

impl Op {
    /// How SQL writes the operator.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::IntegerDivide => "//",
            Self::Remainder => "%",
        }
    }

    /// `left op right`.
    pub fn apply(self, left: Value, right: Value) -> Result<Value> {
        let call = Call::new(self.symbol(), [left, right]);
        if call.args.iter().any(|arg| arg.ty.is_temporal()) {
            return self.on_temporal(call);
        }
        if !call.args.iter().all(|arg| arg.ty.is_numeric() || arg.is_untyped()) {
            return Err(call.mismatch("numbers, dates, times or intervals"));
        }
        let ty = match common_type(&call.args, self.symbol())? {
            DataType::Float32 => DataType::Float32,
            _ if self == Self::Divide => DOUBLE,
            ty if !is_whole(&ty) && call.args.iter().any(Value::is_text_literal) => DOUBLE,
            DataType::Decimal128(..) if self == Self::Remainder && call.args.iter().any(|arg| arg.ty == HUGEINT) => {
                DOUBLE
            }
            DataType::Null => INTEGER,
            ty if self == Self::IntegerDivide && !is_whole(&ty) => DOUBLE,
            ty => ty,
        };
        match ty {
            DataType::Decimal128(..) | HUGEINT if call.args.iter().any(|arg| arg.ty.is_null()) => Value::null(&ty),
            HUGEINT => self.on_decimals(call.of(&[HUGEINT, HUGEINT])?, MAX_DIGITS, 0)?.cast(&HUGEINT),
            DataType::Decimal128(precision, scale) => self.on_decimals(call, precision, scale.cast_unsigned()),
            ty => self.on_primitives(call.of(&[ty.clone(), ty.clone()])?, ty),
        }
    }

    fn divides(self) -> bool {
        matches!(self, Self::Divide | Self::IntegerDivide | Self::Remainder)
    }

    /// The role of this operator on integers or decimals.
    fn exact_role(self) -> Role {
        match self {
            Self::Add => Role::CheckedAdd,
            Self::Subtract => Role::CheckedSubtract,
            _ => Role::Other,
        }
    }

    /// Binds the operator for two integers or two floats, both of type `ty`.
    fn on_primitives(self, call: Call, ty: DataType) -> Result<Value> {
        let kernel: fn(&dyn Datum, &dyn Datum) -> _ = match self {
            Self::Add => numeric::add,
            Self::Subtract => numeric::sub,
            Self::Multiply => numeric::mul,
            Self::Divide => numeric::div,
            Self::IntegerDivide if ty.is_floating() => {
                let divide = |row: &Row| (row.float(1) != 0.0).then(|| row.float(0) / row.float(1));
                let quotient =
                    call.of(&[DOUBLE, DOUBLE])?.try_map(DOUBLE, move |row| divide(row).ok_or_else(by_zero))?;
                return quotient.cast(&ty);
            }
            Self::IntegerDivide => numeric::div,
            Self::Remainder => numeric::rem,
        };
        let safe_divisor = matches!(self, Self::IntegerDivide | Self::Remainder) && call.args[1].as_integer() > Some(0);
        let call = if ty.is_integer() { call.with_role(self.exact_role()) } else { call };
        let call = call.arithmetic(ty.is_floating() || !self.divides());
        call.batches(ty.clone(), ty.is_integer() && !safe_divisor, move |operands| {
            kernel(operands.datum(0).as_ref(), operands.datum(1).as_ref()).map_err(|error| self.user_error(error, &ty))
        })
    }

    /// Binds the operator for decimals. `precision` and `scale` are those of the type that holds both operands.
    fn on_decimals(self, call: Call, precision: u8, scale: u8) -> Result<Value> {
        let size = |index| digits(call.ty(index)).ok_or_else(|| call.mismatch("numbers of up to 38 digits"));
        let (left, right) = (size(0)?, size(1)?);
        let (precision, scale) = match self {
            Self::Multiply => (left.0 + right.0, left.1 + right.1),
            Self::Add | Self::Subtract => (precision + 1, scale),
            _ => (precision, scale),
        };
        if scale > MAX_DIGITS {
            return Err(invalid!("this product needs {scale} decimal places, past the limit of 38; cast to DOUBLE"));
        }
        let aligned = |(digits, own): (u8, u8)| match self {
            Self::Multiply => decimal(digits, own),
            _ => decimal(digits + scale - own, scale),
        };
        let call = call.of(&[aligned(left), aligned(right)])?.with_role(self.exact_role()).arithmetic(!self.divides());
        let ty = decimal(precision, scale);
        // If the result's precision did not have to be cut to 38 digits, no result can overflow.
        let cannot_overflow = precision <= MAX_DIGITS && matches!(self, Self::Add | Self::Subtract | Self::Multiply);
        call.batches(ty.clone(), !cannot_overflow, move |operands| {
            let (left, right) = (operands.array(0)?, operands.array(1)?);
            let (left, right) = (left.as_primitive::<Decimal128Type>(), right.as_primitive::<Decimal128Type>());
            let result = match self {
                Self::Add if cannot_overflow => binary(left, right, i128::wrapping_add),
                Self::Subtract if cannot_overflow => binary(left, right, i128::wrapping_sub),
                Self::Multiply if cannot_overflow => binary(left, right, i128::wrapping_mul),
                _ => try_binary(left, right, |a, b| self.checked(a, b)),
            };
            let result: Decimal128Array = result.map_err(|error| self.user_error(error, &ty))?;
            Ok(Arc::new(result.with_data_type(ty.clone())) as ArrayRef)
        })
    }

    /// Applies the operator to the unscaled digits of two decimals. A result of more than 38 digits is an error.
    fn checked(self, a: i128, b: i128) -> Result<i128, ArrowError> {
        let result = match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            _ if b == 0 => return Err(ArrowError::DivideByZero),
            Self::Divide | Self::IntegerDivide => a.checked_div(b),
            Self::Remainder => a.checked_rem(b),
        };
        let fitting = result.filter(|result| result.unsigned_abs() < 10_u128.pow(MAX_DIGITS.into()));
        fitting.ok_or_else(|| ArrowError::ArithmeticOverflow(String::new()))
    }

    /// Turns Arrow's error for this operator into a message for the user. `ty` is the type of the result.
    fn user_error(self, error: ArrowError, ty: &DataType) -> DataFusionError {
        DataFusionError::Execution(match error {
            ArrowError::DivideByZero => by_zero(),
            ArrowError::ArithmeticOverflow(detail) => {
                let operands = detail.split_once(": ").map_or(self.symbol(), |(_, operands)| operands);
                format!(
                    "overflow in `{operands}`: the result does not fit {}; cast to a wider type",
                    duckdb_type_name(ty)
                )
            }
            other => return other.into(),
        })
    }

    /// Binds the operator for a call in which an operand is a date, a time, a timestamp or an interval.
    fn on_temporal(self, mut call: Call) -> Result<Value> {
        // `+` and `*` are commutative, so put first the operand that decides the result's type. `1 + date` becomes
        // `date + 1`, and `2 * interval` becomes `interval * 2`.
        let rank = |ty: &DataType| match *ty {
            INTERVAL => 1,
            TIME => 2,
            _ if is_moment(ty) => 3,
            _ => 0,
        };
        if matches!(self, Self::Add | Self::Multiply) && rank(call.ty(1)) > rank(call.ty(0)) {
            call.args.swap(0, 1);
        }
        let (left, right) = (call.ty(0).clone(), call.ty(1).clone());
        let sign = if self == Self::Subtract { -1 } else { 1 };
        let signed = move |interval: Interval| if sign < 0 { interval.checked_neg() } else { Some(interval) };
        let shifts = right == INTERVAL || call.args[1].is_untyped() && (self == Self::Add || right.is_null());
        match (self, &left, &right) {
            (Self::Multiply, &INTERVAL, _) if is_whole(&right) => {
                call.of(&[INTERVAL, BIGINT])?.checked(INTERVAL, |row| {
                    let ((months, days, micros), by) = (calendar::fields(row.interval(0)), row.int(1));
                    calendar::interval(months.checked_mul(by)?, days.checked_mul(by)?, micros.checked_mul(by)?)
                })
            }
            (Self::Multiply, &INTERVAL, _) => {
                call.of(&[INTERVAL, DOUBLE])?.checked(INTERVAL, |row| calendar::scale(row.interval(0), row.float(1)))
            }
            (Self::Divide, &INTERVAL, _) => call
                .of(&[INTERVAL, DOUBLE])?
                .checked(INTERVAL, |row| calendar::scale(row.interval(0), row.float(1).recip())),
            (Self::Multiply | Self::Divide | Self::IntegerDivide | Self::Remainder, ..) => {
                Err(call.mismatch("numbers"))
            }
            (_, &DATE, _) if is_whole(&right) || right.is_null() => {
                call.of(&[DATE, BIGINT])?.checked(DATE, move |row| {
                    if row.int(0).abs() >= i32::MAX.into() {
                        return i32::try_from(row.int(0)).ok();
                    }
                    let day = row.int(0).checked_add(row.int(1).checked_mul(sign)?)?;
                    calendar::in_range(day.checked_mul(DAY)?).map(calendar::day_of)
                })
            }
            (Self::Add, &DATE, &TIME) => call.checked(TIMESTAMP, |row| {
                calendar::add(calendar::day_start(row.int(0)), calendar::interval(0, 0, row.int(1))?)
            }),
            (Self::Subtract, &DATE, &DATE) => {
                call.with_role(Role::TimeDifference).map(BIGINT, |row| row.int(0) - row.int(1))
            }
            (_, &INTERVAL, _) => call
                .of(&[INTERVAL, INTERVAL])?
                .checked(INTERVAL, move |row| row.interval(0).checked_add(signed(row.interval(1))?)),
            (_, &TIME, _) if shifts => call
                .of(&[TIME, INTERVAL])?
                .map(TIME, move |row| (row.int(0) + sign * calendar::fields(row.interval(1)).2).rem_euclid(DAY)),
            _ if shifts && is_moment(&left) => {
                let ty = if left == DATE { TIMESTAMP } else { left };
                let has_nanos = has_nanos(&ty);
                call.of(&[ty.clone(), INTERVAL])?.checked(ty, move |row| {
                    calendar::shifted(row.int(0), has_nanos, |moment| calendar::add(moment, signed(row.interval(1))?))
                })
            }
            (Self::Subtract, ..) if is_moment(&left) && is_moment(&right) => {
                let ty = timestamp(false, is_zoned(&left) || is_zoned(&right));
                call.of(&[ty.clone(), ty])?.with_role(Role::TimeDifference).checked(INTERVAL, |row| {
                    let micros = row.moment(0)?.checked_sub(row.moment(1)?)?;
                    calendar::interval(0, micros / DAY, micros % DAY)
                })
            }
            _ => Err(call.mismatch("a date and a number of days, a time and an interval, or two times to subtract")),
        }
    }
}

/// The message for a division by zero.
fn by_zero() -> String {
    "division by zero; use nullif(divisor, 0) to get NULL instead".to_owned()
}

/// Unary minus.
pub fn negate(value: Value) -> Result<Value> {
    let adapts = value.adapts;
    let ty = value.ty.clone();
    let call = Call::new("-", [value]);
    match ty {
        DataType::Null => Value::null(&INTEGER),
        _ if ty.is_numeric() || ty == INTERVAL => {
            let negated = call.batches(ty.clone(), ty.is_integer() || ty == INTERVAL, move |operands| {
                numeric::neg(&operands.arrays[0]).map_err(|error| Op::Subtract.user_error(error, &ty))
            })?;
            Ok(Value { adapts, ..negated })
        }
        _ => Err(call.mismatch("a number or an interval")),
    }
}

/// An operator on the bits of integers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BitOp {
    /// `&`.
    And,
    /// `|`.
    Or,
    /// The function `xor`.
    Xor,
    /// `~`, which has one operand.
    Not,
    /// `<<`.
    ShiftLeft,
    /// `>>`.
    ShiftRight,
}

/// Applies `op` to integers. The result has the operands' common type.
pub fn bitwise(op: BitOp, operands: impl Into<Vec<Value>>) -> Result<Value> {
    let symbol = match op {
        BitOp::And => "&",
        BitOp::Or => "|",
        BitOp::Xor => "xor",
        BitOp::Not => "~",
        BitOp::ShiftLeft => "<<",
        BitOp::ShiftRight => ">>",
    };
    let call = Call::new(symbol, operands);
    let ty = match common_type(&call.args, &call.name)? {
        DataType::Null => INTEGER,
        ty if is_whole(&ty) => ty,
        _ => return Err(call.mismatch("integers")),
    };
    let bits = (8 * ty.primitive_width().unwrap_or_default() as u32).min(i128::BITS);
    let ones = if ty.is_unsigned_integer() { (1 << bits) - 1 } else { -1 };
    let operation: fn(i128, i128) -> Option<i128> = match op {
        BitOp::And => |a, b| Some(a & b),
        BitOp::Or => |a, b| Some(a | b),
        BitOp::ShiftLeft => |a, b| 2_i128.checked_pow(b.try_into().ok()?)?.checked_mul(a).filter(|_| a >= 0),
        BitOp::ShiftRight => |a, b| Some(u32::try_from(b).ok().and_then(|b| a.checked_shr(b)).unwrap_or(0)),
        BitOp::Xor | BitOp::Not => |a, b| Some(a ^ b),
    };
    let call = match op {
        BitOp::Not => {
            call.or_default(1, Value::constant(ScalarValue::Decimal128(Some(ones), MAX_DIGITS, 0)).cast(&HUGEINT)?)
        }
        _ => call,
    };
    let shifts_right = op == BitOp::ShiftRight;
    let result = call.of(&[HUGEINT, HUGEINT])?.checked(HUGEINT, move |row| match row.unscaled(1) {
        places if shifts_right && places >= bits.into() => Some(0),
        right => operation(row.unscaled(0), right),
    })?;
    result.cast(&ty)
}
