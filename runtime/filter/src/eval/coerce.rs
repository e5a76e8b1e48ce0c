//! The types to which DuckDB brings the operands of an operator.

use arrow::datatypes::TimeUnit;

use super::types::{MAX_DIGITS, MAX_SHORT_DIGITS, Type};
use crate::error::{Error, Result};
use crate::expression::Arithmetic;

/// The type in which two values are compared.
pub(super) fn for_comparison(left: &Type, right: &Type) -> Result<Type> {
    use Type::*;
    let inexact = || Error::unsupported(format!("{left} cannot be compared with {right} exactly"));
    if !left.is_comparable() || !right.is_comparable() {
        return Err(inexact());
    }
    Ok(match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Text | Enum, Text | Enum) => Text,
        (Boolean, integer @ Integer { .. }) | (integer @ Integer { .. }, Boolean) => integer.clone(),
        _ if left.is_number() && right.is_number() => number(left, right),
        _ if is_sent_for(right, left) => left.clone(),
        _ if is_sent_for(left, right) => right.clone(),
        (Time(a), Time(b)) => Time(*a.max(b)),
        (Timestamp { zoned: true, .. }, Timestamp { zoned: true, .. }) => {
            Timestamp { unit: TimeUnit::Microsecond, zoned: true }
        }
        (Timestamp { unit: a, zoned: false }, Timestamp { unit: b, zoned: false }) => {
            Timestamp { unit: *a.max(b), zoned: false }
        }
        (Date, stamp @ Timestamp { zoned: false, .. }) | (stamp @ Timestamp { zoned: false, .. }, Date) => {
            stamp.clone()
        }
        // DuckDB can compare these, by a time zone, a parser or a conversion that we lack.
        (Date | Timestamp { .. }, Date | Timestamp { .. })
        | (Time(_) | TimeTz, Time(_) | TimeTz)
        | (List(_), List(_))
        | (Struct(_), Struct(_)) => return Err(inexact()),
        (UHugeInt, other) | (other, UHugeInt) if other.is_number() => return Err(inexact()),
        _ => return Err(Error::malformed(format!("{left} cannot be compared with {right}"))),
    })
}

/// Whether DuckDB sends a value of the type `meant` as `sent`, unless `arrow_lossless_conversion` is set.
///
/// It also sends a TIMETZ as a TIME, but without the offset, so that is not among these.
fn is_sent_for(sent: &Type, meant: &Type) -> bool {
    use Type::*;
    match (sent, meant) {
        (Text, _) if *meant == Type::UUID => true,
        (Blob, _) if *meant == Type::BIT => true,
        (Decimal { digits: MAX_DIGITS, scale: 0 }, Integer { bits: 128, .. } | UHugeInt) => true,
        (List(sent), List(meant)) => is_sent_for(sent, meant),
        (Struct(sent), Struct(meant)) => {
            let is_alike = |((a, sent), (b, meant)): (&(String, Type), &(String, Type))| {
                a == b && (sent == meant || is_sent_for(sent, meant))
            };
            sent.len() == meant.len() && sent.iter().zip(meant).all(is_alike)
        }
        _ => false,
    }
}

/// The type in which `list_contains` compares elements with a value.
pub(super) fn for_search(item: &Type, value: &Type) -> Result<Type> {
    let common = for_comparison(item, value)?;
    // Where a comparison would fail on a long decimal, this function rounds.
    if matches!(common, Type::Decimal { .. }) && shared_digits(item, value).0 > MAX_DIGITS {
        return Err(Error::unsupported(format!("no decimal holds both {item} and {value}")));
    }
    Ok(common)
}

/// The types of the left operand, the right operand and the result.
pub(super) fn for_arithmetic(op: Arithmetic, left: &Type, right: &Type) -> Result<[Type; 3]> {
    let (left, right) = match (left, right) {
        (Type::Null, other) | (other, Type::Null) => (other, other),
        both => both,
    };
    require_number(left)?;
    require_number(right)?;
    let result = match (number(left, right), left.as_decimal(), right.as_decimal()) {
        (Type::Decimal { .. }, Some((left_digits, left_scale)), Some((right_digits, right_scale))) => {
            let short = left_digits.max(right_digits) <= MAX_SHORT_DIGITS;
            let capped = |digits: u8, short| digits.min(if short { MAX_SHORT_DIGITS } else { MAX_DIGITS });
            if op == Arithmetic::Multiply {
                let scale = left_scale + right_scale;
                if scale > MAX_DIGITS {
                    return Err(Error::malformed(format!(
                        "the product of {left} and {right} has too many digits"
                    )));
                }
                let digits = capped(left_digits + right_digits, short && scale < MAX_SHORT_DIGITS);
                return Ok([left_scale, right_scale, scale].map(|scale| Type::Decimal { digits, scale }));
            }
            let (digits, scale) = shared_digits(left, right);
            Type::Decimal { digits: capped(digits + 1, short), scale }
        }
        // Where neither integer holds the other, DuckDB prefers 64 bits to the narrowest that would do.
        (common @ Type::Integer { bits, .. }, ..) if common != *left && common != *right => {
            Type::Integer { bits: bits.max(64), signed: true }
        }
        (common, ..) => common,
    };
    Ok([result.clone(), result.clone(), result])
}

pub(super) fn require_number(of: &Type) -> Result<()> {
    match of {
        _ if of.is_number() => Ok(()),
        _ if of.is_temporal()
            || matches!(of, Type::Null | Type::UHugeInt | Type::Bytes("BIGNUM") | Type::Other(_)) =>
        {
            Err(Error::unsupported(format!("arithmetic on {of} cannot be done exactly")))
        }
        _ => Err(Error::malformed(format!("arithmetic needs numbers, not {of}"))),
    }
}

fn number(left: &Type, right: &Type) -> Type {
    use Type::*;
    match (left, right) {
        (Double, _) | (_, Double) => Double,
        (Float, _) | (_, Float) => Float,
        (&Integer { bits: a, signed: a_signed }, &Integer { bits: b, signed: b_signed }) => {
            let signed = a_signed || b_signed;
            let needed = |bits, was_signed| if was_signed == signed { bits } else { bits * 2 };
            Integer { bits: needed(a, a_signed).max(needed(b, b_signed)), signed }
        }
        _ => {
            let (digits, scale) = shared_digits(left, right);
            Decimal { digits: digits.min(MAX_DIGITS), scale }
        }
    }
}

/// The digits and scale that would hold both types, however many that takes.
fn shared_digits(left: &Type, right: &Type) -> (u8, u8) {
    let both = [left, right].into_iter().filter_map(Type::as_decimal);
    let (whole, scale) =
        both.fold((0, 0), |(whole, most), (digits, scale)| (whole.max(digits - scale), most.max(scale)));
    (whole + scale, scale)
}
