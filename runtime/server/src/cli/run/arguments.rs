//! `NAME=VALUE`. Values stay text, because the runtime converts text exactly to the declared type.

use std::sync::Arc;

use anabranch_core::Value;
use anabranch_flight::ParamInfo;
use anyhow::bail;
use arrow::array::{ArrayRef, ListArray, NullArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use serde_json::Value as Json;

use super::signature::Signature;
use crate::cli::values::Assignment;

impl Assignment {
    /// A parameter that takes text gets it as it is, even if it looks like an array.
    pub(super) fn value(&self, signature: &Signature) -> anyhow::Result<Value> {
        let Self { name, text } = self;
        let declared: Vec<_> = signature.parameters(name).filter(|parameter| !parameter.is_column).collect();
        let may_be_list =
            declared.iter().any(|parameter| is_list(parameter) || parameter.data_type.is_none());
        let must_be_list = may_be_list && declared.iter().all(|parameter| is_list(parameter));
        match serde_json::from_str::<Json>(text) {
            Ok(array @ Json::Array(_)) if may_be_list => list(&array),
            _ if must_be_list => {
                bail!(r#"`{name}` is a list; write it as a JSON array, as in '{name}=["a", "b"]'"#)
            }
            _ => Ok(text.as_str().into()),
        }
    }
}

fn is_list(parameter: &ParamInfo) -> bool {
    parameter.is_varargs || parameter.data_type.as_ref().is_some_and(|declared| declared.starts_with("List("))
}

/// A JSON array as a list of texts, or of further lists.
pub(super) fn list(array: &Json) -> anyhow::Result<Value> {
    Ok(Value::from_array(column(&[array])?)?)
}

fn column(items: &[&Json]) -> anyhow::Result<ArrayRef> {
    if items.iter().all(|item| item.is_null()) {
        return Ok(Arc::new(NullArray::new(items.len())));
    }
    if !items.iter().all(|item| item.is_array() || item.is_null()) {
        let text = |item: &&Json| match item {
            Json::Null => None,
            Json::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        return Ok(Arc::new(items.iter().map(text).collect::<StringArray>()));
    }
    let lists = || items.iter().map(|item| item.as_array());
    let values = column(&lists().flatten().flatten().collect::<Vec<_>>())?;
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(lists().map(|list| list.map_or(0, Vec::len)));
    let present = lists().map(|list| list.is_some()).collect();
    Ok(Arc::new(ListArray::try_new(field, offsets, values, Some(present))?))
}

#[cfg(test)]
mod tests {
    use anabranch_core::{Function, Kind};
    use anabranch_flight::FunctionInfo;
    use arrow::datatypes::DataType;

    use super::*;

    fn value(data_type: &DataType, assignment: &str) -> anyhow::Result<Value> {
        let mut function = FunctionInfo::from(&Function::from_fn("f", ["x"], |x: i64| x));
        (function.params[0].is_column, function.params[0].data_type) = (false, Some(data_type.to_string()));
        let overloads = vec![function];
        assignment.parse::<Assignment>().unwrap().value(&Signature { kind: Kind::Table, overloads })
    }

    #[test]
    fn an_array_is_a_list_only_where_one_is_declared() {
        let numbers = DataType::new_list(DataType::Int64, true);
        let list = |text| value(&numbers, text).unwrap().get::<Vec<i64>>().unwrap();
        assert_eq!(list(r#"x=[9007199254740993, "2"]"#), [9_007_199_254_740_993, 2]);
        assert_eq!(list("x=[]"), [0; 0]);
        assert!(value(&numbers, "x=1,2").unwrap_err().to_string().contains("JSON array"));
        assert_eq!(value(&DataType::Utf8, r#"x=["a=b"]"#).unwrap(), Value::from(r#"["a=b"]"#));
    }
}
