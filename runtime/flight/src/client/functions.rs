//! What a server says of its functions.

use anabranch_core::front_end::snake_case;
use anabranch_core::{Function, Kind, Stability};
use anabranch_proto::v1;

use crate::functions::describe;

const KINDS: [Kind; 6] =
    [Kind::Scalar, Kind::RowTransform, Kind::Table, Kind::TableInOut, Kind::Buffering, Kind::Aggregate];

/// One overload of a server's function. Types and values are text, as Arrow displays them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionInfo {
    /// The name to call it by.
    pub name: String,
    /// Its kind, unless that is newer than this client.
    pub kind: Option<Kind>,
    /// Its name and parameters, for people to read.
    pub signature: String,
    /// What it does.
    pub description: String,
    /// Its parameters, in order.
    pub params: Vec<ParamInfo>,
    /// The settings that it reads.
    pub settings: Vec<ParamInfo>,
    /// A scalar's or an aggregate's type, unless that depends on the call.
    pub return_type: Option<String>,
    /// Whether it has output after the end of its input.
    pub has_finalize: bool,
    /// Whether it changes something outside the runtime.
    pub has_effects: bool,
    /// Its own limit on calls at once.
    pub max_workers: Option<usize>,
    /// Whether equal arguments give equal results. One that is newer than this client counts as volatile.
    pub stability: Stability,
}

/// A parameter or a setting of a server's function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParamInfo {
    /// Its name.
    pub name: String,
    /// Its type, or `None` for any.
    pub data_type: Option<String>,
    /// What it means.
    pub description: String,
    /// Whether it is an input column, and not a constant.
    pub is_column: bool,
    /// Whether it is passed by name only.
    pub is_named: bool,
    /// Whether it repeats.
    pub is_varargs: bool,
    /// What it is when it is left out.
    pub default: Option<String>,
}

/// A function of this process, as a server would list it.
impl From<&Function> for FunctionInfo {
    fn from(function: &Function) -> Self {
        from_wire(describe(function))
    }
}

pub(super) fn from_wire(wire: v1::FunctionInfo) -> FunctionInfo {
    let stable = [Stability::Consistent, Stability::ConsistentWithinQuery];
    FunctionInfo {
        stability: stable
            .into_iter()
            .find(|it| snake_case(it) == wire.stability)
            .unwrap_or(Stability::Volatile),
        name: wire.name,
        kind: KINDS.into_iter().find(|kind| kind.to_string() == wire.kind),
        signature: wire.signature,
        description: wire.description,
        params: wire.parameters.into_iter().map(param_from_wire).collect(),
        settings: wire.settings.into_iter().map(param_from_wire).collect(),
        return_type: wire.return_type,
        has_finalize: wire.has_finalize,
        has_effects: wire.has_effects,
        max_workers: wire.max_workers.map(|limit| usize::try_from(limit).unwrap_or(usize::MAX)),
    }
}

fn param_from_wire(wire: v1::Parameter) -> ParamInfo {
    ParamInfo {
        name: wire.name,
        data_type: Some(wire.r#type).filter(|data_type| data_type != "ANY"),
        description: wire.description,
        is_column: wire.column,
        is_named: wire.named,
        is_varargs: wire.varargs,
        default: wire.default,
    }
}
