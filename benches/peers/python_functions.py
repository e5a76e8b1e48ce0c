"""The functions that the cases in Python run."""

from dataclasses import dataclass

import addresses
import anabranch
import pyarrow as pa
import pyarrow.compute as pc

domain = anabranch.scalar(addresses.domain)


@anabranch.scalar
def doubled(n: pa.Int64Array) -> pa.Int64Array:
    return pc.add_checked(n, n)


@anabranch.table_in_out(returns=pa.schema({"n": pa.int64()}))
@dataclass
class running_sum:
    total: int = 0
    ballast: bytes = b""

    def process(self, batch: pa.RecordBatch, *, state_bytes: int = 0) -> None:
        self.total += pc.sum(batch.column(0), min_count=0).as_py()
        self.ballast = self.ballast or bytes(state_bytes)

    def merge(self, other: "running_sum") -> None:
        self.total += other.total

    def finish(self) -> pa.Table:
        return pa.table({"n": [self.total]})
