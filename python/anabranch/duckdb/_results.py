"""Finds the type of a function's result before any query, which is when DuckDB must know it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from .._errors import Error, UnavailableError
from .._functions import Function, Parameter
from .._values import encode_values
from ._exchanges import Call, Exchanges
from ._signature import Signature, positional
from ._type_names import parse_type
from ._types import for_duckdb

ADVICE = "register it with the `arguments` and `types` that decide its result"


class Result(NamedTuple):
    """What one overload gives."""

    type: pa.DataType
    parameters: list[pa.DataType | None]
    """The type at each position, where the overload needs one."""


def result_type(schema: pa.Schema, kind: str) -> Any:
    """What the UDF gives for each row. A row transform's schema ends with the parent row."""
    if kind == "row transform":
        return pa.large_list(pa.struct(list(schema)[:-1]))
    return schema.field(0).type if len(schema) == 1 else pa.struct(list(schema))


def find_results(
    exchanges: Exchanges, signature: Signature, types: Mapping[str, pa.DataType]
) -> tuple[list[Result], Exception | None]:
    """The results of the overloads that can work, or the reason why none can.

    This may rest on made-up constants and on columns of no type. Each real call is checked against it.
    """
    results: list[Result] = []
    refusals: list[Exception] = []
    for overload in signature.overloads:
        try:
            output = result_type(_output_schema(exchanges, signature, overload, types), signature.kind)
            parameters = [_needed_type(each, types) for each in positional(overload)]
            results.append(Result(for_duckdb(output), parameters))
        except UnavailableError:
            raise
        except Error as error:
            advice = f"; {ADVICE}" if _made_up(signature, overload) else ""
            refusals.append(Error(error.reason, error.message + advice))
        except ValueError as error:
            refusals.append(ValueError(f"the result of {overload.signature} is unfit: {error}; {ADVICE}"))
    return results, None if results else refusals[0]


def _output_schema(
    exchanges: Exchanges, signature: Signature, overload: Function, types: Mapping[str, pa.DataType]
) -> pa.Schema:
    columns = [each for each in overload.parameters if each.column]
    # A column of NULLs fits every parameter.
    schema = pa.schema([(it.name, types.get(it.name) or parse_type(it.type) or pa.null()) for it in columns])
    made_up = _made_up(signature, overload)
    names = {each.name for each in overload.parameters if not each.column}
    constants = [(name, value) for name, value in signature.defaults.items() if name in names]
    arguments = encode_values("argument", [*constants, *made_up.items()])
    call = Call(signature.name, arguments, signature.kind == "row transform")
    declared = parse_type(overload.return_type or "")
    try:
        output = exchanges.output_schema(call, schema)
    except Error as error:
        # A constant that we made up may break a bound, and a declared type holds all the same.
        if not (declared and any(f"argument `{name}`" in error.message for name in made_up)):
            raise
        fields = [("result", declared), ("error", pa.string())]
        return pa.schema(fields if exchanges.on_error == "column" else fields[:1])
    # Columns of NULLs may have led to another overload. Only the server's answer has an extension type.
    if declared and pa.null() in schema.types and not isinstance(output.types[0], pa.BaseExtensionType):
        return output.set(0, output.field(0).with_type(declared))
    return output


def _made_up(signature: Signature, overload: Function) -> dict[str, object]:
    """A value for each constant that only a query will give."""
    constants = [each for each in overload.parameters if not each.column and each.default is None]
    return {each.name: _sample(each) for each in constants if each.name not in signature.defaults}


def _sample(parameter: Parameter) -> object:
    kind: Any = parse_type(parameter.type) or pa.int64()
    for value in [1, "a", True, []]:
        try:
            sample = pa.scalar(value, kind)
        except (pa.ArrowException, TypeError):
            continue
        return pa.scalar([sample.as_py()], pa.list_(kind)) if parameter.varargs else sample
    return pa.nulls(1, kind)[0]


def _needed_type(parameter: Parameter, types: Mapping[str, pa.DataType]) -> Any:
    if parameter.varargs or parameter.default is not None:
        return None
    kind = types.get(parameter.name) or parse_type(parameter.type)
    return kind and for_duckdb(kind)
