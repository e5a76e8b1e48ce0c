//! What DataFusion needs to know of a function, which a runtime and a server's listing both tell.

use anabranch_core::{Kind, Stability};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Volatility;

pub(crate) struct Overload {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) has_finalize: bool,
    pub(crate) volatility: Volatility,
    pub(crate) signature: String,
    pub(crate) params: Vec<Param>,
    pub(crate) return_type: Option<DataType>,
}

pub(crate) struct Param {
    pub(crate) name: String,
    pub(crate) data_type: Option<DataType>,
    pub(crate) is_column: bool,
    pub(crate) is_named: bool,
    pub(crate) is_varargs: bool,
    pub(crate) has_default: bool,
}

impl Overload {
    pub(crate) fn local(function: &anabranch_core::Function) -> Self {
        let param = |param: &anabranch_core::Param| Param {
            name: param.name().to_owned(),
            data_type: param.data_type().cloned(),
            is_column: param.is_column(),
            is_named: param.is_named(),
            is_varargs: param.is_varargs(),
            has_default: param.default_value().is_some(),
        };
        Self {
            name: function.name().to_owned(),
            kind: function.kind(),
            has_finalize: function.has_finalize(),
            volatility: volatility(function.metadata().stability, function.has_effects()),
            signature: function.signature(),
            params: function.params().iter().map(param).collect(),
            return_type: function.return_type().cloned(),
        }
    }

    /// A kind that is newer than this crate is left out.
    #[cfg(feature = "flight")]
    pub(crate) fn remote(function: anabranch_flight::FunctionInfo) -> Option<Self> {
        let param = |param: anabranch_flight::ParamInfo| Param {
            name: param.name,
            data_type: param.data_type.and_then(|text| text.parse().ok()),
            is_column: param.is_column,
            is_named: param.is_named,
            is_varargs: param.is_varargs,
            has_default: param.default.is_some(),
        };
        Some(Self {
            name: function.name,
            kind: function.kind?,
            has_finalize: function.has_finalize,
            volatility: volatility(function.stability, function.has_effects),
            signature: function.signature,
            params: function.params.into_iter().map(param).collect(),
            return_type: function.return_type.and_then(|text| text.parse().ok()),
        })
    }
}

fn volatility(stability: Stability, has_effects: bool) -> Volatility {
    match (stability, has_effects) {
        (Stability::Consistent, false) => Volatility::Immutable,
        (Stability::ConsistentWithinQuery, false) => Volatility::Stable,
        _ => Volatility::Volatile,
    }
}
