"""A function's parameters, from the signatures of its methods."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args, get_origin

import pyarrow as pa

from .._request import At, Secret
from .casts import MisfitError, cast, family
from .codecs import Clock, Codec
from .hints import Hint, HintError, Hints, unwrap
from .predicates import Predicates

T = TypeVar("T")


class _IsSetting:
    pass


Setting: TypeAlias = Annotated[T, _IsSetting()]
"""The hint of a keyword-only parameter that comes from the caller's settings, as in `Setting[int]`."""


class _IsOptions:
    pass


class _IsPrincipal:
    pass


AttachOptions: TypeAlias = Annotated[T, _IsOptions()]
"""The hint of a parameter that takes its catalog's options as a dataclass, as in `AttachOptions[Api]`."""

Principal: TypeAlias = Annotated[str, _IsPrincipal()]
"""The hint of a parameter that takes who is calling. Without authentication that is empty."""

Role: TypeAlias = Literal[
    "column", "constant", "setting", "secret", "options", "principal", "at", "predicates"
]


class SecretType:
    """Says which secret a parameter takes, as in `Annotated[Secret, SecretType("openai", "api_key")]`.

    With `keys`, it also introduces the type, so that DuckDB's `CREATE SECRET` knows it.
    """

    def __init__(self, name: str, *keys: str) -> None:
        self.name = name
        self.keys = keys


# One hint stands for many Arrow types here, so the caller's own is kept: its zone, or its scale.
_LOOSE = {datetime: "timestamp", timedelta: "duration", Decimal: "decimal"}


@dataclass
class Parameter:
    name: str
    role: Role
    is_optional: bool
    """Whether it takes None."""
    type: Any = None
    """None takes any type, or any that `accepts` names."""
    accepts: str | None = None
    codec: Codec | None = None
    array: Any = None
    """The class of array, if it takes a whole column."""
    is_named: bool = False
    is_varargs: bool = False
    default: Any = None
    """An array of one row."""
    choices: Any = None
    secret_type: SecretType | None = None
    doc: str = ""
    record: Any = None
    """The dataclass of attach options."""
    fields: list[Parameter] = field(default_factory=list)
    """Those options."""

    def read(self, array: Any) -> Any:
        """What the author's code gets for a column: the array, or a list of objects."""
        try:
            if self.array is None:
                return (self.codec or codec_for_any(array.type)).read(array)
        except (MisfitError, OverflowError, pa.ArrowException) as error:
            raise BadInputError(f"argument {self.name!r}: {error}") from None
        array = pa.chunked_array([array]) if self.array is pa.ChunkedArray else array
        if not isinstance(array, self.array):
            raise BadInputError(
                f"argument {self.name!r} must be a {self.array.__name__}, but is {array.type}"
            )
        return array

    def read_options(self, given: Any) -> Any:
        """The dataclass, from a struct of a catalog's options, which may have more and of other widths."""
        values = {}
        for each in self.fields:
            try:
                [values[each.name]] = each.read(cast(given.field(each.name), each.type))
            except MisfitError as error:
                raise BadInputError(f"the option {each.name!r}: {error}") from None
            if values[each.name] is None and not each.is_optional:
                raise BadInputError(f"the option {each.name!r} cannot be NULL")
        return self.record(**values)


def codec_for_any(kind: Any) -> Codec:
    return Clock(kind) if family(kind) in ("time", "timestamp", "duration") else Codec(kind)


class BadInputError(Exception):
    """What the caller sent cannot be given to the author's code."""


@dataclass
class Method:
    """What one of the author's functions or methods takes and gives."""

    positional: list[inspect.Parameter]
    keywords: list[inspect.Parameter]
    hints: dict[str, Any]
    is_async: bool
    yields: bool

    @classmethod
    def of(cls, function: Callable[..., Any], hints: Hints, *, has_self: bool) -> Method:
        parameters = list(inspect.signature(function).parameters.values())[has_self:]
        if any(each.kind == each.VAR_KEYWORD for each in parameters):
            raise HintError(f"{function.__name__} takes **keywords, and must name them")
        layers = [function, inspect.unwrap(function)]
        return cls(
            [each for each in parameters if each.kind != each.KEYWORD_ONLY],
            [each for each in parameters if each.kind == each.KEYWORD_ONLY],
            hints.of(function),
            any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in layers),
            any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in layers),
        )

    def hint(self, parameter: inspect.Parameter) -> Any:
        if parameter.name not in self.hints:
            raise HintError(f"the parameter {parameter.name!r} needs a type hint")
        return self.hints[parameter.name]


def column(parameter: inspect.Parameter, hint: Any, hints: Hints) -> Parameter:
    if parameter.default is not parameter.empty:
        raise HintError(
            f"the column {parameter.name!r} has a default; put it after a * to make it a constant"
        )
    unwrapped = unwrap(hint)
    if fact_of(unwrapped):
        raise HintError(f"{parameter.name!r} is no column; put it after a *")
    found = Parameter(parameter.name, "column", unwrapped.is_optional, doc=unwrapped.note(str) or "")
    found.is_varargs = parameter.kind == parameter.VAR_POSITIONAL
    if unwrapped.is_array:
        found.array, found.type = unwrapped.bare, unwrapped.array_type
        return found
    return _typed(found, hint, unwrapped, hints)


def constant(parameter: inspect.Parameter, hint: Any, hints: Hints, *, is_named: bool) -> Parameter:
    """A constant, a setting, a secret or a fact."""
    name, unwrapped = parameter.name, unwrap(hint)
    if parameter.kind == parameter.VAR_POSITIONAL:
        raise HintError(f"only columns can repeat; make {name!r} a list")
    is_optional = unwrapped.is_optional or parameter.default is None
    fact = fact_of(unwrapped)
    if fact == "options":
        return attach_options(name, unwrapped.bare, hints)
    if fact == "at" and not is_optional:
        raise HintError(f"{name!r} is None for a scan of the present, so its hint is `At | None`")
    if fact:
        return Parameter(name, fact, is_optional=False)
    if unwrapped.bare is Secret:
        if (secret_type := unwrapped.note(SecretType)) is None:
            raise HintError(
                f'the secret {name!r} needs its type, as in Annotated[Secret, SecretType("http")]'
            )
        return Parameter(name, "secret", is_optional, secret_type=secret_type)
    role: Any = "setting" if unwrapped.note(_IsSetting) else "constant"
    found = _typed(Parameter(name, role, is_optional, doc=unwrapped.note(str) or ""), hint, unwrapped, hints)
    found.is_named = is_named
    if found.codec is None and (role == "setting" or parameter.default not in (parameter.empty, None)):
        raise HintError(f"{name!r} is a setting or has a default, and so needs a type")
    if parameter.default is None:
        found.default = pa.nulls(1)
    elif parameter.default is not parameter.empty:
        found.default = _written(found, [parameter.default])
    if get_origin(unwrapped.bare) is Literal:
        found.choices = _written(found, list(get_args(unwrapped.bare)))
    return found


def fact_of(hint: Hint) -> Role | None:
    """What a parameter takes that is known of the call, and that no caller passes to it."""
    marks: dict[Role, object] = {
        "options": hint.note(_IsOptions),
        "principal": hint.note(_IsPrincipal),
        "at": hint.bare is At,
        "predicates": hint.bare is Predicates,
    }
    return next((role for role, is_marked in marks.items() if is_marked), None)


def attach_options(name: str, record: Any, hints: Hints) -> Parameter:
    """A parameter that takes this dataclass, with an option for each field."""
    if not (isinstance(record, type) and dataclasses.is_dataclass(record)):
        raise HintError(f"attach options are the fields of a dataclass, and not {record!r}")
    of_fields = hints.of(record)
    options = [_option(each, of_fields[each.name], hints) for each in dataclasses.fields(record) if each.init]
    return Parameter(name, "options", is_optional=False, record=record, fields=options)


def _option(declared: dataclasses.Field[Any], hint: Any, hints: Hints) -> Parameter:
    name, missing = declared.name, dataclasses.MISSING
    if unwrap(hint).bare is Secret:
        raise HintError(f"SQL can read the option {name!r}; have a function take the secret")
    default = declared.default if declared.default_factory is missing else declared.default_factory()
    parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
    parameter = parameter if default is missing else parameter.replace(default=default)
    option = constant(parameter, hint, hints, is_named=True)
    if option.role != "constant" or option.type is None:
        raise HintError(f"the option {name!r} needs a plain type, such as str")
    # An engine casts it to one declared type.
    return replace(option, accepts=None)


def _typed(found: Parameter, hint: Any, unwrapped: Hint, hints: Hints) -> Parameter:
    declared = unwrapped.note(pa.DataType)
    if unwrapped.bare is Any and declared is None:
        return found
    try:
        found.codec = hints.codec(hint)
    except HintError as error:
        raise HintError(f"the parameter {found.name!r}: {error}") from None
    if declared is None and isinstance(unwrapped.bare, type):
        found.accepts = _LOOSE.get(unwrapped.bare)
    found.type = found.codec.type
    return found


def _written(parameter: Parameter, values: list[Any]) -> Any:
    assert parameter.codec is not None
    try:
        return parameter.codec.convert(values)
    except MisfitError as error:
        raise HintError(f"the default of {parameter.name!r}: {error}") from None
