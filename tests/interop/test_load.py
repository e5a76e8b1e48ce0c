"""A real process under strain stays within its memory, and goes on answering others."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from observe import MIB, get, grpc_serving, metric, observed_servers, peak_rss, rss, until
from protocol import END, Execution, call, exchange, path, read_reply, ticket
from pyarrow import flight

SMALL = pa.record_batch({"n": [1, 2, 3]})
ONE_MIB = pa.record_batch({"n": range(MIB // 8)})


@pytest.fixture
def start_server(tmp_path):
    yield from observed_servers(tmp_path)


@pytest.fixture
def start_worker(start_server):
    return lambda *flags: start_server(*flags, binary="conformance-worker")


def connect_without_read_ahead(server):
    # gRPC otherwise widens its windows, and buffers tens of megabytes for each stream that nobody reads.
    return flight.connect(server.listeners["flight"], generic_options=[("grpc.http2.bdp_probe", 0)])


def assert_works(client):
    assert exchange(client, path("echo"), [ONE_MIB] * 8).batches == [ONE_MIB] * 8


@contextmanager
def stalled(client, descriptor, batch, count):
    """Writes to `count` unread exchanges until the server takes no more. Yields the bytes that each took."""
    exchanges = [client.do_exchange(descriptor) for _ in range(count)]
    written = [0] * count

    def flood(index):
        writer, _ = exchanges[index]
        writer.begin(batch.schema)
        while written[index] < 64 * MIB:
            writer.write_batch(batch)
            written[index] += batch.nbytes

    def at_rest():
        before = sum(written)
        time.sleep(1)
        return all(written) and sum(written) == before

    with ThreadPoolExecutor(count) as writers:
        floods = [writers.submit(flood, index) for index in range(count)]
        try:
            until(at_rest)
            assert [flood.result() for flood in floods if flood.done()] == [], written
            yield written
        finally:
            for _, reader in exchanges:
                reader.cancel()
    for writer, _ in exchanges:
        with suppress(pa.ArrowException):
            writer.close()


@pytest.mark.timeout(1200)
def test_ten_thousand_idle_substreams_stay_open_while_another_client_works(start_server):
    server = start_server()
    before = rss(server)
    clients = [server.connect() for _ in range(10)]
    execution = Execution.open(clients[0], "partial_sum")

    def open_share(share):
        through = execution.through(clients[share])
        return [through.begin(id, [pa.record_batch({"n": [id]})]) for id in range(share, 10_000, 10)]

    def end_share(substreams):
        for writer, _ in substreams:
            writer.write_metadata(END)
        for writer, reader in substreams:
            assert read_reply(reader)[1]["committed"]
            writer.close()

    with ThreadPoolExecutor(10) as pool:
        shares = list(pool.map(open_share, range(10)))
        assert_works(server.connect())
        assert metric(server, "substreams") >= 10_000
        print(f"RSS: {before / MIB:.0f} MiB, then {rss(server) / MIB:.0f} MiB")
        assert rss(server) - before < 10_000 * 100_000
        list(pool.map(end_share, shares))
    assert execution.finalize(10_000).to_pylist() == [{"n": sum(range(10_000))}]


@pytest.mark.parametrize("quick_calls", [0, 50], ids=["slow from the start", "quick at first"])
@pytest.mark.parametrize("handlers", [1, os.cpu_count(), os.cpu_count() + 1])
def test_health_answers_while_handlers_spin(start_worker, handlers, quick_calls):
    server = start_worker()
    quick, slow = (pa.record_batch({"seconds": [seconds]}) for seconds in (0.0, 3600.0))
    clients = [server.connect() for _ in range(handlers)]
    exchanges = [client.do_exchange(path("spin")) for client in clients]
    for writer, reader in exchanges:
        writer.begin(quick.schema)
        for _ in range(quick_calls):
            writer.write_batch(quick)
            read_reply(reader)
    for writer, _ in exchanges:
        writer.write_batch(slow)

    def healthz(server):
        return get(server.listeners["admin"], "/healthz")[0] == 200

    try:
        # The handlers must be spinning before the first probe arrives.
        time.sleep(0.2)
        for probe in [grpc_serving, healthz] * 5:
            start = time.monotonic()
            assert probe(server)
            assert time.monotonic() - start < 1
        until(lambda: metric(server, "running_calls") == handlers)
        assert_works(server.connect())
    finally:
        server.kill()


def test_a_client_that_never_reads_leaves_memory_bounded(start_server):
    server = start_server()
    client = connect_without_read_ahead(server)
    assert_works(client)
    before = peak_rss(server)
    with stalled(client, path("echo"), ONE_MIB, 1) as written:
        print(
            f"took {written[0] / MIB:.0f} MiB; RSS: {before / MIB:.0f} MiB, then {peak_rss(server) / MIB:.0f}"
        )
        assert peak_rss(server) - before < 64 * MIB


@pytest.mark.parametrize(
    ("function", "batch"),
    [("echo", ONE_MIB), ("sleep", pa.record_batch({"seconds": pa.repeat(3600.0, MIB // 8)}))],
    ids=["readers", "handlers"],
)
def test_31_stalled_exchanges_do_not_stall_a_32nd_on_their_connection(start_worker, function, batch):
    client = connect_without_read_ahead(start_worker())
    with stalled(client, path(function), batch, 31):
        assert_works(client)


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_a_batch_that_expands_past_the_limit_is_refused_before_it_takes_the_memory(start_server, codec):
    server = start_server()
    client = server.connect()
    before = peak_rss(server)
    # Each column is within the limit of 64 MiB, and together they are 1 GiB.
    batch = pa.record_batch(dict.fromkeys(map(str, range(32)), pa.repeat(0, 4 * MIB)))
    with pytest.raises(pa.ArrowException, match=r"message_too_large: .*uncompressed.*max_message_bytes"):
        exchange(client, path("echo"), [batch], options=pa.ipc.IpcWriteOptions(compression=codec))
    assert peak_rss(server) - before < 64 * MIB
    assert_works(client)


@pytest.mark.timeout(1200)
class TestBufferingEightTimesTheMemoryBudget:
    """512 MiB by default. With LOAD_FULL_SIZE=1 it is 2 GiB, which can take minutes on a debug build."""

    BATCHES = 2048 if os.environ.get("LOAD_FULL_SIZE") == "1" else 512
    BUDGET = BATCHES * MIB // 8
    ROWS = BATCHES * ONE_MIB.num_rows

    @pytest.fixture
    def client(self, start_worker, tmp_path):
        server = start_worker(f"--memory-budget={self.BUDGET}")
        yield server.connect()
        peak = peak_rss(server)
        server.kill()
        # pytest keeps the directories of its last runs.
        for file in tmp_path.iterdir():
            file.unlink()
        print(f"peak RSS: {peak / MIB:.0f} MiB")
        assert peak < self.BUDGET * 5 // 4 + 128 * MIB

    @contextmanager
    def send(self, client, descriptor, batches):
        """Yields the reader, with the replies to the batches read."""
        writer, reader = client.do_exchange(descriptor)
        writer.begin(ONE_MIB.schema)
        for index in batches:
            writer.write_batch(pa.record_batch({"n": pc.add(ONE_MIB["n"], index * ONE_MIB.num_rows)}))
            read_reply(reader)
        writer.write_metadata(END)
        yield reader
        writer.close()

    def assert_every_row_in_order(self, reader):
        rows = 0
        for chunk in reader:
            for start in range(0, chunk.data.num_rows, ONE_MIB.num_rows):
                piece = chunk.data["n"][start : start + ONE_MIB.num_rows]
                assert piece.equals(pc.add(ONE_MIB["n"][: len(piece)], rows))
                rows += len(piece)
        assert rows == self.ROWS

    def test_in_one_call(self, client):
        with self.send(client, call("buffer_input"), range(self.BATCHES)) as reader:
            self.assert_every_row_in_order(reader)

    def test_in_a_fan_out_on_sqlite(self, client):
        execution = Execution.open(client, "buffer_input")
        share = self.BATCHES // 8

        def commit(id):
            with self.send(client, execution.descriptor(id), range(id * share, (id + 1) * share)) as reader:
                assert read_reply(reader)[1]["committed"]

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(commit, range(8)))
        finalize = ticket(finalize={"execution_id": execution.id, "substreams": 8})
        self.assert_every_row_in_order(client.do_get(finalize))
