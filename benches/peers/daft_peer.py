"""The regex in Daft, in an environment of its own. Each line on stdin runs it once, and gets its totals."""

import sys

import addresses
import daft
import pyarrow.compute as pc

set_up, rows = sys.argv[1], int(sys.argv[2])
TEXT = daft.DataType.string()
# In threads, which is its default, a row function is slower than in a process.
function = {
    "process": daft.func(addresses.domain, return_dtype=TEXT, use_process=True),
    "batch": daft.func.batch(return_dtype=TEXT)(lambda texts: addresses.domains(texts)),
}[set_up]
frame = daft.from_arrow(addresses.table(rows).select(["text"])).collect()
for _ in sys.stdin:
    found = frame.select(function(frame["text"])).to_arrow()[0]
    print(len(found) - found.null_count, pc.sum(pc.binary_length(found)).as_py(), flush=True)
