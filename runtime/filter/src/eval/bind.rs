//! Checks an expression's types and turns it into [`Node`]s.

use std::sync::Arc;

use arrow::array::{AsArray, new_null_array};
use arrow::compute::kernels::comparison;
use arrow::datatypes::{Field, Schema};

use super::decode::decode;
use super::functions::Labels;
use super::node::Node;
use super::set::Set;
use super::types::Type;
use super::value::Kernel;
use super::{arithmetic, cast, coerce};
use crate::error::{Error, ErrorKind, Result};
use crate::expression::{Comparison, Expression, Function, Values};

struct Typed {
    node: Node,
    of: Type,
}

impl Typed {
    fn boolean(node: Node) -> Self {
        Self { node, of: Type::Boolean }
    }

    fn decoding(raw: Node, of: Type) -> Self {
        Self { node: Node::Decode(Box::new(raw), of.clone()), of }
    }

    /// DuckDB drops the other operands of a function that is given a NULL constant, and so their errors too.
    fn function(of: Type, operands: [Node; 2], node: impl FnOnce(Box<[Node; 2]>) -> Node) -> Self {
        let is_null = |node: &Node| matches!(node, Node::Constant(array) if array.logical_null_count() > 0);
        match operands.iter().any(is_null) {
            true => Self { node: Node::Constant(new_null_array(&of.storage(), 1)), of },
            false => Self { node: node(Box::new(operands)), of },
        }
    }

    fn convert(self, to: &Type) -> Node {
        if self.of == *to {
            return self.node;
        }
        // A constant that does not fit is left to fail when a row needs it.
        if let Node::Constant(array) = &self.node
            && let Ok(converted) = cast::convert(array, &self.of, to)
        {
            return Node::Constant(converted);
        }
        Node::Convert { input: Box::new(self.node), from: self.of, to: to.clone() }
    }
}

pub(super) fn condition(expression: &Expression, schema: &Schema) -> Result<Node> {
    match bind(expression, schema)? {
        typed @ Typed { of: Type::Boolean | Type::Null, .. } => Ok(typed.convert(&Type::Boolean)),
        Typed { of, .. } => Err(Error::malformed(format!("a condition must be BOOLEAN, not {of}"))),
    }
}

fn bind(expression: &Expression, schema: &Schema) -> Result<Typed> {
    Ok(match expression {
        Expression::Column { index, name } => {
            let field = schema.fields().get(*index);
            let field = field.ok_or_else(|| Error::malformed(format!("there is no column {name:?}")))?;
            Typed::decoding(Node::Column(*index, field.clone()), known(Type::of(field))?)
        }
        Expression::Field { input, index, name } => field(bind(input, schema)?, *index, name)?,
        Expression::Literal(values) => {
            let of = type_of(values)?;
            Typed { node: Node::Constant(decode(values.array(), &of)?), of }
        }
        Expression::Comparison { op, left, right } => Typed::boolean(compare(*op, left, right, schema)?),
        Expression::And(children) => junction(false, children, schema)?,
        Expression::Or(children) => junction(true, children, schema)?,
        Expression::Not(input) => negated_if(true, condition(input, schema)?),
        Expression::IsNull { input, negated } => {
            let input = match bind(input, schema)?.node {
                Node::Decode(raw, _) => raw,
                other => Box::new(other),
            };
            negated_if(*negated, Node::IsNull(input))
        }
        Expression::In { input, set, negated } => {
            negated_if(*negated, membership(bind(input, schema)?, set)?)
        }
        Expression::Cast { input, target } => {
            let (input, of) = (bind(input, schema)?, known(Type::of(target))?);
            cast::check(&input.of, &of)?;
            Typed { node: input.convert(&of), of }
        }
        Expression::Arithmetic { op, left, right } => {
            let [left, right] = pair(left, right, schema)?;
            let [left_type, right_type, of] = coerce::for_arithmetic(*op, &left.of, &right.of)?;
            let kernel = arithmetic::kernel(*op)?;
            let operands = [left.convert(&left_type), right.convert(&right_type)];
            Typed::function(of.clone(), operands, |operands| Node::Arithmetic(kernel, operands, of))
        }
        Expression::Negate(input) => {
            let Typed { node, of } = bind(input, schema)?;
            coerce::require_number(&of)?;
            Typed { node: Node::Negate(Box::new(node)), of }
        }
        Expression::Call { function, arguments } => call(*function, arguments, schema)?,
        Expression::RuntimeFilter { algorithm, input } => {
            bind(input, schema)?;
            return Err(Error::unsupported(format!("the runtime filter {algorithm} is not evaluated")));
        }
    })
}

fn known(of: Type) -> Result<Type> {
    match of {
        Type::Unknown(name) => Err(Error::malformed(format!("the extension type {name:?} is unknown"))),
        of => Ok(of),
    }
}

fn type_of(values: &Values) -> Result<Type> {
    known(Type::of(&Field::clone(values.field()).with_data_type(values.array().data_type().clone())))
}

/// Binds siblings. A malformed one is reported before an unsupported one, which an advisory predicate survives.
fn all<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut bound, mut refusal) = (Vec::new(), None);
    for result in results {
        match result {
            Ok(node) => bound.push(node),
            Err(error) if error.kind() == ErrorKind::Unsupported => refusal = refusal.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    refusal.map_or(Ok(bound), Err)
}

fn pair(left: &Expression, right: &Expression, schema: &Schema) -> Result<[Typed; 2]> {
    match (bind(left, schema), bind(right, schema)) {
        (Err(first), Err(second)) if first.kind() == ErrorKind::Unsupported => Err(second),
        (left, right) => Ok([left?, right?]),
    }
}

fn junction(decisive: bool, children: &[Expression], schema: &Schema) -> Result<Typed> {
    let children = all(children.iter().map(|child| condition(child, schema)))?;
    Ok(Typed::boolean(Node::Junction { decisive, children }))
}

fn negated_if(negated: bool, node: Node) -> Typed {
    Typed::boolean(if negated { Node::Not(Box::new(node)) } else { node })
}

fn field(parent: Typed, index: usize, name: &str) -> Result<Typed> {
    let of = match &parent.of {
        Type::Struct(fields) if index < fields.len() => known(fields[index].1.clone())?,
        other => return Err(Error::malformed(format!("{other} has no field {name:?}"))),
    };
    Ok(match parent.node {
        // Only the field that is read needs decoding.
        Node::Decode(raw, _) => Typed::decoding(Node::Field(raw, index), of),
        decoded => Typed { node: Node::Field(Box::new(decoded), index), of },
    })
}

fn compare(op: Comparison, left: &Expression, right: &Expression, schema: &Schema) -> Result<Node> {
    let operands = pair(left, right, schema)?;
    let common = coerce::for_comparison(&operands[0].of, &operands[1].of)?;
    let orders = matches!(op, Comparison::Lt | Comparison::Le | Comparison::Gt | Comparison::Ge);
    if !orders || !operands.iter().all(|operand| operand.of.has_enum()) {
        return Ok(Node::Compare(op, Box::new(operands.map(|operand| operand.convert(&common)))));
    }
    // Enums are ordered by their declaration, and a literal's dictionary is the only place that has it.
    let declaration = [left, right].into_iter().find_map(|operand| match operand {
        Expression::Literal(values) if common == Type::Enum => values.array().as_any_dictionary_opt(),
        _ => None,
    });
    let declaration = declaration.ok_or_else(|| {
        Error::unsupported("two dictionaries cannot be ordered unless one is a literal enum")
    })?;
    let labels = Arc::new(Labels::new(declaration.values())?);
    Ok(Node::Compare(
        op,
        Box::new(operands.map(|operand| Node::Rank(Box::new(operand.node), labels.clone()))),
    ))
}

fn membership(input: Typed, set: &Values) -> Result<Node> {
    let of = type_of(set)?;
    let common = coerce::for_comparison(&input.of, &of)?;
    let members = cast::convert(&decode(set.array(), &of)?, &of, &common)
        .map_err(|error| Error::unsupported(format!("in the set, {error}")))?;
    Ok(Node::In(Box::new(input.convert(&common)), Set::new(&members)?))
}

fn call(function: Function, arguments: &[Expression], schema: &Schema) -> Result<Typed> {
    let kernel: Option<Kernel<_>> = match function {
        Function::StartsWith => Some(comparison::starts_with),
        Function::EndsWith => Some(comparison::ends_with),
        Function::Contains => Some(comparison::contains),
        Function::ListContains => None,
        Function::IntersectsExtent => return Err(Error::unsupported("intersects_extent is not evaluated")),
    };
    let [first, second] = arguments else {
        return Err(Error::malformed(format!(
            "a standard function takes 2 arguments, not {}",
            arguments.len()
        )));
    };
    let operands = pair(first, second, schema)?;
    let Some(kernel) = kernel else {
        return list_contains(operands);
    };
    match operands.iter().find(|operand| !matches!(operand.of, Type::Text | Type::Enum | Type::Null)) {
        Some(other) => Err(Error::malformed(format!("a text function cannot take {}", other.of))),
        None => {
            let operands = operands.map(|operand| operand.convert(&Type::Text));
            Ok(Typed::function(Type::Boolean, operands, |operands| Node::MatchText(kernel, operands)))
        }
    }
}

fn list_contains([list, value]: [Typed; 2]) -> Result<Typed> {
    let item = match &list.of {
        Type::List(item) => known(Type::clone(item))?,
        Type::Null => Type::Null,
        other => return Err(Error::malformed(format!("list_contains needs a list, not {other}"))),
    };
    let common = coerce::for_search(&item, &value.of)?;
    let operands = [list.convert(&Type::List(Box::new(item.clone()))), value.convert(&common)];
    Ok(Typed::function(Type::Boolean, operands, |operands| Node::ListContains { operands, item, common }))
}
