"""The functions of the cases, on vgi-python. Those that take a table take one int64 column named `n`."""

from dataclasses import dataclass
from typing import Annotated

import addresses
import pyarrow as pa
import pyarrow.compute as pc
from vgi.arguments import Arg, Param, Returns, TableInput
from vgi.scalar_function import ScalarFunction
from vgi.table_function import ProcessParams, TableFunctionGenerator, bind_fixed_schema, init_single_worker
from vgi.table_in_out_function import TableInOutFunction, TableInOutGenerator
from vgi.worker import Worker
from vgi_rpc import ArrowSerializableDataclass, OutputCollector

BATCH_ROWS = 2048
SCHEMA = pa.schema({"n": pa.int64()})
NO_ROWS = pa.record_batch([[]], SCHEMA)


@dataclass
class Input:
    table: Annotated[TableInput, Arg(0, doc="One int64 column")]


@dataclass
class Count:
    count: Annotated[int, Arg(0, doc="How many rows to make")]


@dataclass
class Number(ArrowSerializableDataclass):
    value: int = 0


class Echo(TableInOutGenerator[Input]):
    """Returns its input, as the base class does."""

    class Meta:
        name = "echo"


@init_single_worker
@bind_fixed_schema
class Sequence(TableFunctionGenerator[Count, Number]):
    """Returns the numbers 0 to count - 1."""

    FIXED_SCHEMA = SCHEMA

    class Meta:
        name = "sequence"

    @classmethod
    def initial_state(cls, params: ProcessParams[Count]) -> Number:
        return Number()

    @classmethod
    def process(cls, params: ProcessParams[Count], state: Number, out: OutputCollector) -> None:
        start, state.value = state.value, min(state.value + BATCH_ROWS, params.args.count)
        if start < state.value:
            out.emit(pa.RecordBatch.from_arrays([pa.arange(start, state.value)], schema=SCHEMA))
        else:
            out.finish()


class PartialSum(TableInOutFunction[Input, Number]):
    """Sums its input. The framework saves the state after each batch."""

    class Meta:
        name = "partial_sum"

    @classmethod
    def initial_state(cls, params: ProcessParams[Input]) -> Number:
        return Number()

    @classmethod
    def transform(cls, batch: pa.RecordBatch, params: ProcessParams[Input], state: Number) -> pa.RecordBatch:
        state.value += pc.sum(batch.column(0), min_count=0).as_py()
        return NO_ROWS

    @classmethod
    def finish(cls, params: ProcessParams[Input], states: list[Number]) -> list[pa.RecordBatch]:
        return [pa.record_batch([[sum(state.value for state in states)]], SCHEMA)]


class RunningSum(PartialSum):
    """The same, under the name that it has in Python on Anabranch."""

    class Meta:
        name = "running_sum"


class Domain(ScalarFunction):
    """The domain of the first address in a text."""

    class Meta:
        name = "domain"

    @classmethod
    def compute(
        cls, text: Annotated[pa.StringArray, Param(doc="Any text")]
    ) -> Annotated[pa.StringArray, Returns()]:
        return addresses.domains(text)


class Doubled(ScalarFunction):
    """Twice a number."""

    class Meta:
        name = "doubled"

    @classmethod
    def compute(
        cls, n: Annotated[pa.Int64Array, Param(doc="A number")]
    ) -> Annotated[pa.Int64Array, Returns()]:
        return pc.add_checked(n, n)


class Peer(Worker):
    catalog_name = "example"
    functions = (Echo, Sequence, PartialSum, RunningSum, Domain, Doubled)


if __name__ == "__main__":
    Peer.main()
