"""Makes small calls as Bo until stdin closes, and then prints how long each took.

It is a process of its own, so that a load's client cannot hold it up.
"""

import sys
import time
from select import select

import pyarrow as pa
from protocol import END, call
from pyarrow import flight

AS_BO = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer bo-token")])
SMALL = pa.record_batch({"n": [1, 2, 3]})


def timed_call(client):
    start = time.perf_counter()
    writer, reader = client.do_exchange(call("sum_columns"), AS_BO)
    with writer:
        writer.begin(SMALL.schema)
        writer.write_with_metadata(SMALL, END)
        assert reader.read_all().to_pylist() == [{"n": 6}]
    return time.perf_counter() - start


with flight.connect(sys.argv[1]) as client:
    seconds = [timed_call(client)]
    print("ready", flush=True)
    while not select([sys.stdin], [], [], 0.05)[0]:
        seconds.append(timed_call(client))
    print(*seconds)
