"""What a type hint means in Arrow."""

from __future__ import annotations

import collections.abc
import dataclasses
import sys
import types
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import pyarrow as pa

from .casts import family
from .codecs import Bytes, Choices, Clock, Codec, Date, Decimals, Float, Integer
from .nested import Dicts, Lists, Records, Vectors

_TYPES: dict[Any, Any] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    time: pa.time64("us"),
    datetime: pa.timestamp("us"),
    timedelta: pa.duration("us"),
    Decimal: pa.decimal128(38, 18),
}
_CODECS = {
    "date": Date,
    "time": Clock,
    "timestamp": Clock,
    "duration": Clock,
    "decimal": Decimals,
    "number": Float,
    "bytes": Bytes,
}
# What to write instead, by a class among the hint's bases.
_ADVICE = {
    "Series": "a whole column is an array, such as pa.DoubleArray",
    "Enum": "use the type of its values, or a Literal",
    "BaseModel": "use a dataclass or a TypedDict",
    "generic": "use int or float",
    "set": "use a list",
    "tuple": "use a NamedTuple, or tuple[T, ...]",
    "datetime": "use datetime",
}
_ARRAY_TYPES: list[Any] = [
    *(pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()),
    *(pa.bool_(), pa.float32(), pa.float64(), pa.date32()),
    *(pa.string(), pa.large_string(), pa.binary(), pa.large_binary()),
]
_ARRAYS: dict[Any, Any] = {type(pa.nulls(0, kind)): kind for kind in _ARRAY_TYPES}


class HintError(Exception):
    """A hint has no meaning in Arrow."""


class Hint(NamedTuple):
    """A hint without its wrappers."""

    bare: Any
    is_optional: bool
    notes: tuple[Any, ...]
    """What `Annotated` adds."""

    def note(self, kind: Any) -> Any:
        return next((each for each in self.notes if isinstance(each, kind)), None)

    @property
    def is_array(self) -> bool:
        return _is_class(self.bare) and issubclass(self.bare, pa.Array | pa.ChunkedArray)

    @property
    def array_type(self) -> Any:
        """The type of an array of this hint, if the hint says."""
        declared = self.note(pa.DataType)
        return _ARRAYS.get(self.bare) if declared is None else declared


def unwrap(hint: Any) -> Hint:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        inner = unwrap(arguments[0])
        return inner._replace(notes=(*arguments[1:], *inner.notes))
    if origin in (Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
        return unwrap(arguments[arguments[0] is type(None)])._replace(is_optional=True)
    # An alias from a `type` statement, as NumPy's NDArray is, or a NewType.
    if type(origin or hint).__name__ == "TypeAliasType":
        meant = (origin or hint).__value__
        return unwrap(meant[arguments] if origin else meant)
    if hasattr(hint, "__supertype__"):
        return unwrap(hint.__supertype__)
    return Hint(hint, hint is Any, ())


def _is_class(hint: Any) -> bool:
    """Python 3.10 takes `list[int]` for one."""
    return isinstance(hint, type) and get_origin(hint) is None


def is_record(hint: Any) -> bool:
    return _is_class(hint) and (
        dataclasses.is_dataclass(hint) or hasattr(hint, "_fields") or hasattr(hint, "__optional_keys__")
    )


class Hints:
    """Reads the hints of one function, with the names that were in scope where it was defined."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = dict(names)
        self._within: list[Any] = []

    def of(self, target: Any) -> dict[str, Any]:
        # For a class, names of our own would take the place of its module's.
        module = vars(sys.modules.get(target.__module__, types)) if isinstance(target, type) else {}
        try:
            return get_type_hints(target, localns={**self._names, **module}, include_extras=True)
        except (AttributeError, NameError, SyntaxError, TypeError) as error:
            raise HintError(f"a hint of {target.__name__} cannot be read: {error}") from None

    def codec(self, hint: Any, declared: Any = None) -> Codec:
        """`declared` is the Arrow type, where something else than the hint says it."""
        bare, _, _ = unwrapped = unwrap(hint)
        declared = unwrapped.note(pa.DataType) if declared is None else declared
        if get_origin(bare) is Literal and len(kinds := set(map(type, get_args(bare)))) == 1:
            return Choices(self.codec(kinds.pop(), declared), get_args(bare))
        if bare is Any and declared is not None:
            bare = {"list": list, "map": dict, "struct": dict}.get(family(declared), Any)
        codec = self._nested(bare, declared) or _simple(bare, declared)
        if declared is not None and codec.type != declared:
            raise HintError(f"{_name(bare)} cannot be {declared}")
        return codec

    def _nested(self, bare: Any, declared: Any) -> Codec | None:
        origin, arguments = get_origin(bare) or bare, get_args(bare)
        shape = None if declared is None else family(declared)
        if is_record(bare) or (origin in (dict, tuple) and shape == "struct"):
            return self._records(bare if is_record(bare) else dict, declared if shape == "struct" else None)
        if origin in (dict, collections.abc.Mapping):
            inner = (declared.key_type, declared.item_type) if shape == "map" else (None, None)
            key, value = map(self.codec, arguments or (Any, Any), inner)
            return Dicts(declared if shape == "map" else pa.map_(key.type, value.type), key, value)
        item_type = declared.value_type if shape == "list" else None
        if origin is getattr(sys.modules.get("numpy"), "ndarray", ...):
            item = self.codec(Any, _vector_item(arguments) if item_type is None else item_type)
            return Vectors(declared if shape == "list" else pa.list_(item.type), item)
        if origin in (list, collections.abc.Sequence) or (origin is tuple and arguments[1:] == (...,)):
            item = self.codec(arguments[0] if arguments else Any, item_type)
            container = tuple if origin is tuple else list
            return Lists(declared if shape == "list" else pa.list_(item.type), item, container)
        return None

    def _records(self, record: Any, declared: Any) -> Records:
        if record in self._within:
            raise HintError(f"{record.__name__} contains itself, which no Arrow type does")
        kinds = {} if declared is None else {each.name: each.type for each in declared}
        hints = {} if record is dict else self.of(record)
        if dataclasses.is_dataclass(record):
            hints = {each.name: hints[each.name] for each in dataclasses.fields(record)}
        names = list(getattr(record, "_fields", hints) or kinds)
        if not names or (kinds and names != list(kinds)):
            raise HintError(f"{record.__name__} needs the fields {list(kinds) or 'of its rows'}")
        self._within += [] if record is dict else [record]
        fields = {name: self.codec(_required(hints.get(name, Any)), kinds.get(name)) for name in names}
        self._within = [each for each in self._within if each is not record]
        natural = pa.struct([(name, codec.type) for name, codec in fields.items()])
        comments = {name: unwrap(_required(hint)).note(str) or "" for name, hint in hints.items()}
        return Records(natural if declared is None else declared, fields, record, comments)


def _simple(bare: Any, declared: Any) -> Codec:
    natural = _TYPES.get(bare) if isinstance(bare, type) else None
    if natural is None and (bare is not Any or declared is None):
        raise HintError(_without_type(bare))
    fits = declared is not None and (natural is None or family(natural) == family(declared))
    kind: Any = declared if fits else natural
    if pa.types.is_dictionary(kind) and family(kind) not in ("text", "bytes"):
        raise HintError(f"only text and bytes can be a dictionary, and not {kind.value_type}")
    return Integer(kind) if pa.types.is_integer(kind) else _CODECS.get(family(kind), Codec)(kind)


def _without_type(bare: Any) -> str:
    if bare is Any:
        return "a list, a dict or a field has no Arrow type until it says what it holds, as list[str] does"
    bases = [each.__name__ for each in getattr(get_origin(bare) or bare, "__mro__", ())]
    advice = next(
        (_ADVICE[name] for name in bases if name in _ADVICE), "use one type such as str, and convert it"
    )
    return f"{_name(bare)} has no Arrow type; {advice}"


def _vector_item(arguments: tuple[Any, ...]) -> Any:
    try:
        return pa.from_numpy_dtype(get_args(arguments[1])[0])
    except (IndexError, TypeError, pa.ArrowException):
        raise HintError("a NumPy vector needs its item type, as in NDArray[np.float32]") from None


def _required(hint: Any) -> Any:
    """A TypedDict's field without `Required` or `NotRequired`."""
    is_wrapped = getattr(get_origin(hint), "_name", None) in ("Required", "NotRequired")
    return get_args(hint)[0] if is_wrapped else hint


def _name(hint: Any) -> str:
    return hint.__name__ if type(hint) is type else repr(hint)
