//! DataFusion's filters as a call's. It checks each row again, so one may let more through, but never fewer.

use anabranch_core::filter::{self, Filter};
use anabranch_core::front_end::accepts_filter;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::expr::{InList, Like, ScalarFunction};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator};

/// A filter that keeps every row which passes all of `conditions`, if any of them can be told to the function.
pub(super) fn translate<'a>(
    schema: &Schema,
    conditions: impl IntoIterator<Item = &'a Expr>,
) -> Option<Filter> {
    let mut accepted = None::<Filter>;
    for (id, condition) in conditions.into_iter().filter_map(|it| Columns(schema).looser(it)).enumerate() {
        let with_it = accepted.clone().unwrap_or_default().advisory(id.to_string(), condition);
        accepted = Some(with_it).filter(|it| accepts_filter(schema, it)).or(accepted);
    }
    accepted
}

struct Columns<'a>(&'a Schema);

impl Columns<'_> {
    /// A condition that is true wherever this one is. Under a NOT that would turn round, so none is entered.
    fn looser(&self, condition: &Expr) -> Option<filter::Expr> {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                [left, right].into_iter().filter_map(|side| self.looser(side)).reduce(filter::Expr::and)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Some(self.looser(left)?.or(self.looser(right)?))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.compare(left, *op, right).or_else(|| self.compare(right, op.swap()?, left))
            }
            Expr::IsNull(column) => Some(self.column(column)?.0.is_null()),
            Expr::IsNotNull(column) => Some(self.column(column)?.0.is_not_null()),
            Expr::InList(InList { expr, list, negated }) => {
                let (column, data_type) =
                    self.column(expr).filter(|(_, it)| !(*negated && it.is_floating()))?;
                // A NULL among them lets no further row pass.
                let members = list.iter().filter(|it| !it.as_literal().is_some_and(ScalarValue::is_null));
                let members = members.map(|it| literal(it, data_type)).collect::<Option<Vec<_>>>()?;
                Some(if *negated { !column.is_in(members) } else { column.is_in(members) })
            }
            Expr::Like(Like {
                negated: false,
                expr,
                pattern,
                escape_char: None,
                case_insensitive: false,
            }) => {
                let prefix = pattern.as_literal()?.try_as_str()??.strip_suffix('%')?;
                (!prefix.contains(['%', '_', '\\'])).then_some(self.column(expr)?.0.starts_with(prefix))
            }
            Expr::Column(_) | Expr::ScalarFunction(_) => Some(self.column(condition)?.0.eq(true)),
            Expr::Not(column) => Some(self.column(column)?.0.eq(false)),
            _ => None,
        }
    }

    fn compare(&self, column: &Expr, operator: Operator, value: &Expr) -> Option<filter::Expr> {
        let (column, data_type) = self.column(column)?;
        let value = literal(value, data_type)?;
        // DataFusion orders floats by their bits: NaNs differ, and a negative one is below every number. To the
        // runtime they are one value, above every number. Bounds are closed so that the sign of zero cannot matter.
        Some(match (operator, data_type.is_floating()) {
            (Operator::Eq | Operator::IsNotDistinctFrom, _) => column.eq(value),
            (Operator::Gt, false) => column.gt(value),
            (Operator::Gt | Operator::GtEq, _) => column.ge(value),
            (Operator::Lt | Operator::LtEq, true) => {
                let nan =
                    ScalarValue::from(f64::NAN).cast_to(data_type).and_then(|nan| nan.to_array()).ok()?;
                column.clone().le(value).or(column.eq(nan))
            }
            (Operator::Lt, false) => column.lt(value),
            (Operator::LtEq, false) => column.le(value),
            (Operator::NotEq, false) => column.ne(value),
            (Operator::IsDistinctFrom, false) => column.is_distinct_from(value),
            _ => return None,
        })
    }

    /// A column or a field, of a type that both sides order alike. Intervals, nested values and extension types are not.
    fn column(&self, expression: &Expr) -> Option<(filter::Expr, &DataType)> {
        use DataType::*;
        let (path, field) = self.path(expression)?;
        let data_type = text_type(field.data_type()).unwrap_or(field.data_type());
        let is_plain = data_type.is_integer()
            || matches!(data_type, Boolean | Float32 | Float64 | Date32 | Timestamp(..) | Decimal128(..))
            || matches!(data_type, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView);
        (is_plain && field.extension_type_name().is_none()).then_some((path, data_type))
    }

    fn path(&self, expression: &Expr) -> Option<(filter::Expr, &Field)> {
        match expression {
            Expr::Column(column) => {
                Some((filter::col(&column.name), self.0.field_with_name(&column.name).ok()?))
            }
            // Text is the same in each layout.
            Expr::Cast(Cast { expr, field }) if text_type(field.data_type()).is_some() => {
                self.path(expr).filter(|(_, source)| text_type(source.data_type()).is_some())
            }
            Expr::ScalarFunction(ScalarFunction { func, args }) if func.inner().is::<GetFieldFunc>() => {
                let (outermost, names) = args.split_first()?;
                names.iter().try_fold(self.path(outermost)?, |(path, outer), name| {
                    let DataType::Struct(fields) = outer.data_type() else { return None };
                    let (_, field) = fields.find(name.as_literal()?.try_as_str()??)?;
                    Some((path.field(field.name()), &**field))
                })
            }
            _ => None,
        }
    }
}

/// The type of the values, if they are text.
fn text_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::Dictionary(_, values) => text_type(values),
        _ => data_type.is_string().then_some(data_type),
    }
}

/// A value of just the column's type, so that neither side converts it, and neither NULL nor NaN.
fn literal(expression: &Expr, data_type: &DataType) -> Option<ArrayRef> {
    match expression.as_literal()? {
        text if data_type.is_string() => {
            ScalarValue::from(text.try_as_str()??).cast_to(data_type).ok()?.to_array().ok()
        }
        ScalarValue::Float32(Some(value)) if value.is_nan() => None,
        ScalarValue::Float64(Some(value)) if value.is_nan() => None,
        value => value.to_array().ok().filter(|_| !value.is_null() && value.data_type() == *data_type),
    }
}
