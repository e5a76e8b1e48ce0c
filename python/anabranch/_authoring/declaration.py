"""All that is known of a decorated function, and the rules that each kind must keep."""

from __future__ import annotations

import inspect
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypedDict

import pyarrow as pa

from .codecs import Codec
from .hints import HintError, Hints, unwrap
from .outputs import Output
from .parameters import Method, Parameter, Role, column, constant, fact_of

ATTRIBUTE = "__anabranch__"

# One call for a chunk of DuckDB's, and enough of them in a large batch to keep every worker busy.
_ROWS_PER_CALL = 2048
_CONCURRENCY = 32


class Options(TypedDict, total=False):
    """The keywords of the decorators."""

    name: str
    """The name to call it by. By default, that of the `def` or `class`."""
    returns: Any
    """The type of its value, or the schema of its table, where the hints do not say."""
    max_workers: int
    """How many of its calls run at once, and so how many workers set it up."""
    input_rows_per_call: int
    """Cuts the input of a scalar or a row transform into slices, which run side by side."""
    concurrency: int
    """How many rows of a call an `async` function awaits at once. 32 by default."""
    deadline: float
    """How many seconds each call may take."""
    volatile: bool
    """Says that equal arguments can give other results, so that an engine must send every row."""
    deterministic: bool
    """Says that the same state and input give the same output, so that a restart may replay calls."""
    effects: bool
    """Says that it changes something outside the server."""
    restarts: bool
    """False fails a call whose worker dies, so that none is ever repeated."""
    state_version: int
    """Raise it when the state's class changes, and older executions are refused."""


@dataclass
class Declaration:
    kind: str
    target: Any
    """The author's function or class."""
    name: str
    options: Options
    place: str
    """The file and line of its decorator."""
    parameters: list[Parameter] = field(default_factory=list)
    methods: dict[str, Method] = field(default_factory=dict)
    """Those that it has. A function is its own `__call__`."""
    batch_class: Any = None
    """What a function that takes a table wants each batch as."""
    value: Codec | None = None
    """For a scalar or an aggregate."""
    output: Output | None = None
    """For the other kinds."""

    @cached_property
    def columns(self) -> list[Parameter]:
        return self.taking("column")

    def taking(self, *roles: Role) -> list[Parameter]:
        return [each for each in self.parameters if each.role in roles]

    @property
    def pins_predicates(self) -> bool:
        """Whether a scan needs them to read its pieces, and not only to plan them."""
        read = self.methods["__call__"]
        names = [each.name for each in read.keywords + ([] if "plan" in self.methods else read.positional)]
        return any(each.name in names for each in self.taking("predicates"))

    @cached_property
    def takes_arrays(self) -> bool:
        return any(each.array for each in self.columns)

    @property
    def is_stateful(self) -> bool:
        return "__call__" not in self.methods

    @property
    def has_set_up(self) -> bool:
        return hasattr(self.target, "setup") if self.is_stateful else isinstance(self.target, type)

    @property
    def rows_at_once(self) -> int | None:
        """How many rows it works on at once, if it works row by row."""
        if self.kind not in ("scalar", "row_transform") or self.takes_arrays:
            return None
        return self.concurrency if self.methods["__call__"].is_async else 1

    @property
    def concurrency(self) -> int:
        return self.options.get("concurrency", _CONCURRENCY)

    @property
    def rows_per_call(self) -> int | None:
        return self.options.get("input_rows_per_call", self.rows_at_once and _ROWS_PER_CALL)

    @property
    def description(self) -> str:
        text = inspect.cleandoc(self.target.__doc__ or "")
        # A dataclass without a docstring is given its signature as one.
        return "" if text.startswith(f"{self.target.__name__}(") else text


def declaration_of(target: object) -> Declaration | None:
    """None for what was not decorated itself, such as a subclass."""
    is_candidate = inspect.isclass(target) or hasattr(type(target), "__get__")
    found = getattr(target, "__dict__", {}).get(ATTRIBUTE) if is_candidate else None
    if not isinstance(found, Declaration):
        return None
    # A decorator above ours has copied the attribute to its wrapper, which is what must run.
    return found if found.target is target else replace(found, target=target)


def declare(kind: str, target: Any, options: Options, place: str, hints: Hints) -> Declaration:
    found = Declaration(kind, target, options.get("name", target.__name__), options, place)
    _check_options(found)
    found.methods = _methods(kind, target, hints)
    main = next(iter(found.methods.values()))
    if kind in ("scalar", "row_transform", "aggregate"):
        found.parameters = [column(each, main.hint(each), hints) for each in main.positional]
        if len({each.array is None for each in found.columns}) > 1:
            raise HintError("its columns must be all arrays, or all values of one row")
        if kind == "row_transform" and not found.columns:
            raise HintError("it needs a column; a function that takes none is a table function")
    elif kind == "table" and "plan" not in found.methods:
        found.parameters = [
            constant(each, main.hint(each), hints, is_named=each.default is not each.empty)
            for each in main.positional
        ]
    else:
        _expect(found, next(iter(found.methods)), "the piece" if kind == "table" else "a batch")
        found.batch_class = None if kind == "table" else _batch_class(main)
    for name, takes in [("plan", ""), ("resume", ""), ("merge", "the other state"), ("finish", "")]:
        _expect(found, name, takes)
    _add_keywords(found, hints)
    if kind != "table" and (for_scans := found.taking("at", "predicates")):
        raise HintError(f"only a table function can take {for_scans[0].name!r}")
    _check_yields(found)
    if kind in ("scalar", "aggregate"):
        found.value = _value(found.methods.get("finish", main), options.get("returns"), hints)
    else:
        found.output = _output(found, main, hints)
    return found


def _check_options(found: Declaration) -> None:
    options: dict[str, Any] = dict(found.options)
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise HintError(f"there is no option {unknown[0]!r}; there are {', '.join(Options.__annotations__)}")
    if not isinstance(found.name, str) or not found.name or found.name == "<lambda>":
        raise HintError("it needs a name")
    for name, least in [
        ("max_workers", 1),
        ("input_rows_per_call", 1),
        ("concurrency", 1),
        ("state_version", 0),
    ]:
        if name in options and not (type(options[name]) is int and least <= options[name] < 2**31):
            raise HintError(f"`{name}` must be a whole number from {least}")
    for name in ["volatile", "deterministic", "effects", "restarts"]:
        if not isinstance(options.get(name, True), bool):
            raise HintError(f"`{name}` must be True or False")
    deadline = options.get("deadline", 1)
    if not (isinstance(deadline, int | float) and 0 < deadline < math.inf):
        raise HintError("`deadline` is a number of seconds above zero")
    for name in ["input_rows_per_call", "concurrency"]:
        if name in options and found.kind not in ("scalar", "row_transform"):
            raise HintError(f"only a scalar or a row transform can have `{name}`")


def _methods(kind: str, target: Any, hints: Hints) -> dict[str, Method]:
    """The one that takes the input comes first."""
    if not isinstance(target, type):
        if kind in ("buffering", "aggregate"):
            raise HintError("it must be a class, whose instance is the state")
        if next(iter(inspect.signature(target).parameters), None) == "self":
            raise HintError("it is a method; decorate its class")
        return {"__call__": Method.of(target, hints, has_self=False)}
    required, optional = {
        "table": (["__call__"], ["plan"]),
        "table_in_out": (["process"], ["resume", "merge", "finish"]),
        "buffering": (["process", "merge", "finish"], []),
        "aggregate": (["update", "merge", "finish"], []),
    }.get(kind, (["__call__"], []))
    names = [name for name in required + optional if any(name in vars(each) for each in target.__mro__)]
    if missing := [
        name for name in [*required, *(["merge"] if "finish" in names else [])] if name not in names
    ]:
        raise HintError(f"it needs a method `{missing[0]}`")
    try:
        inspect.signature(target).bind()
    except TypeError as error:
        raise HintError(f"it is built with no arguments, so each needs a default: {error}") from None
    if "__call__" not in names and inspect.isfunction(inspect.getattr_static(target, "setup", None)):
        raise HintError("`setup` runs once in each worker, and so must be a classmethod")
    if "__call__" not in names:
        _check_unshared(target)
    is_plain = {name: inspect.isfunction(inspect.getattr_static(target, name)) for name in names}
    return {name: Method.of(getattr(target, name), hints, has_self=is_plain[name]) for name in names}


def _check_unshared(state: type) -> None:
    for owner in state.__mro__:
        for name, value in vars(owner).items():
            is_meant = (
                name.startswith("__")
                or name.isupper()
                or "ClassVar" in str(inspect.get_annotations(owner).get(name))
            )
            if isinstance(value, list | dict | set | bytearray) and not is_meant:
                advice = "make it in `__init__`, or write its name in capitals if it is a constant"
                raise HintError(f"all its states would share `{name}`; {advice}")


def _batch_class(main: Method) -> Any:
    hint = unwrap(main.hints.get(main.positional[0].name, Any)).bare
    library = getattr(hint, "__module__", "").partition(".")[0]
    if hint in (Any, pa.RecordBatch, pa.Table) or (
        library in ("pandas", "polars") and hint.__name__ == "DataFrame"
    ):
        return hint
    raise HintError("it takes its batch as a pa.RecordBatch, a pa.Table, or a DataFrame of pandas or Polars")


def _expect(found: Declaration, name: str, takes: str) -> None:
    if name in found.methods and len(found.methods[name].positional) != bool(takes):
        raise HintError(
            f"{_title(found, name)} must take {takes or 'nothing'} by position; constants go after a *"
        )


def _add_keywords(found: Declaration, hints: Hints) -> None:
    """Several methods may take one constant."""
    # SQL passes the constants of a scalar or an aggregate by position, after the columns.
    by_position = found.kind in ("scalar", "aggregate") and not any(each.is_varargs for each in found.columns)
    seen: dict[str, Any] = {}
    for method in found.methods.values():
        for each in method.keywords:
            hint = method.hint(each)
            said = (unwrap(hint).bare, each.default, fact_of(unwrap(hint)))
            if each.name not in seen:
                found.parameters.append(constant(each, hint, hints, is_named=not by_position))
            if seen.setdefault(each.name, said) != said:
                raise HintError(f"its methods must give the constant {each.name!r} one hint and one default")
    if by_position:
        found.parameters.sort(key=lambda each: each.default is not None)


def _value(method: Method, returns: Any, hints: Hints) -> Codec:
    if returns is not None and not isinstance(returns, pa.DataType):
        returns = hints.codec(returns).type
    hint = method.hints.get("return", Any)
    if any(unwrap(method.hints.get(each.name)).is_array for each in method.positional):
        hint, returns = Any, unwrap(hint).array_type if returns is None else returns
    if unwrap(hint).bare is Any and returns is None and unwrap(hint).note(pa.DataType) is None:
        raise HintError("the Arrow type of its result is not known from its hint; say it with `returns=`")
    return hints.codec(hint, returns)


def _output(found: Declaration, main: Method, hints: Hints) -> Output:
    last = found.methods.get("finish", main)
    output = Output.of(last.hints.get("return", Any), found.options.get("returns"), hints)
    output.is_several |= last.yields
    if output.schema is None and found.kind in ("table", "row_transform"):
        raise HintError("its columns are not known; give it a hint such as Iterator[Row], or `returns=`")
    if found.kind == "row_transform" and found.takes_arrays != (output.row is None):
        raise HintError("it must take arrays and give a batch, or take one row's values and give rows")
    if found.kind == "row_transform" and found.takes_arrays and output.is_several:
        raise HintError("on whole columns it must return one batch, and cannot yield")
    return output


def _check_yields(found: Declaration) -> None:
    may_yield = {"plan"} if found.kind in ("scalar", "aggregate") else {"plan", "finish", "__call__"}
    for name in found.methods.keys() - may_yield:
        if found.methods[name].yields:
            advice = (
                "a row transform gives several rows, and a table-in-out function more batches from `resume`"
            )
            raise HintError(f"{_title(found, name)} cannot yield; {advice}")


def _title(found: Declaration, method: str) -> str:
    return f"`{method}`" if isinstance(found.target, type) else "it"
