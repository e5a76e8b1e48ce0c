"""What each released version stored and sent, as kept in `tests/formats`, still works."""

import base64
import gzip
import json
import math
import re
import signal
import subprocess
import time
from functools import cache
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest
import recording
from conftest import BINARY
from google.protobuf import descriptor_pb2, json_format, message_factory
from protocol import Execution

ROOT = Path(__file__).parents[2]
FOLDERS = sorted((ROOT / "tests/formats").glob("[0-9]*"))
# Text for people may be reworded, and these lists may gain members.
PROSE = {"description", "signature", "sql", "message"}
GROWING = {"functions", "actions", "parameters", "settings", "examples", "categories", "tags", "logs"}

FLAGS = pa.array([1, 0, 1], pa.int8()).cast(pa.bool8())
HUGE = pa.array([n.to_bytes(16, "little") for n in [1, 256, 2]], pa.binary(16)).cast(
    pa.opaque(pa.binary(16), "hugeint", "DuckDB")
)
SPANS = pa.array([(0, 45, 0), (0, 1, 0), (0, 1, 0)], pa.month_day_nano_interval())
# The function and the first substream of each execution in `tests/formats/early`.
EARLY = {
    "profile": (
        "profile",
        pa.table({"n": [2, 3, 4], "folded": [2, 3, 1e30], "flag": FLAGS, "huge": HUGE, "span": SPANS}),
    ),
    "sum with a flag": ("sum_columns", pa.table({"flag": FLAGS, "n": [10, 20, 30]})),
    "sum with a hugeint": ("sum_columns", pa.table({"flag": FLAGS, "huge": HUGE, "n": [10, 20, 30]})),
    "intervals": ("approx_distinct", pa.table({"span": SPANS})),
}

each_version = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


@cache
def definitions(folder):
    return descriptor_pb2.FileDescriptorSet.FromString((folder / "proto.binpb").read_bytes()).file


@cache
def classes(folder):
    return message_factory.GetMessages(definitions(folder))


def decoded(value, folder):
    """Reads each protobuf message in an answer as a client of that version does."""
    match value:
        case {"protobuf": data, "type": name}:
            message = classes(folder)[f"anabranch.v1.{name}"].FromString(base64.b64decode(data))
            options = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
            return {"protobuf": json_format.MessageToDict(message, **options)}
        case dict():
            return {key: decoded(item, folder) for key, item in value.items()}
        case list():
            return [decoded(item, folder) for item in value]
    return value


def is_kept(name, old, new):
    if name in PROSE:
        return bool(new or not old)
    if name == "idle_seconds":
        return new >= 0
    # A quantile's last digit depends on the platform's `exp`.
    return math.isclose(old, new, rel_tol=1e-14) if isinstance(old, float) else old == new


def losses(old, new, ids, path=("answer",)):
    """Says what `old` has and `new` lacks."""
    where, name = ".".join(map(str, path)), path[-1]
    if type(old) is not type(new):
        yield f"{where} was {old!r}, and is {new!r}"
    elif isinstance(old, dict):
        for key, item in old.items():
            if key in new:
                yield from losses(item, new[key], ids, (*path, key))
            else:
                yield f"{where}.{key} is missing from {new}"
    elif name in GROWING:
        remaining = iter(new)
        for index, item in enumerate(old):
            if all(any(losses(item, other, ids)) for other in remaining):
                yield f"{where}.{index} was {item}, and is not among {new}"
                return
    elif isinstance(old, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, ids, (*path, index))
    elif name == "execution_id":
        if ids.setdefault(old, new) != new:
            yield f"{where} names another execution"
    elif not is_kept(name, old, new):
        yield f"{where} was {old!r}, and is {new!r}"


@pytest.fixture
def replay(folder, start_vgi, tmp_path):
    recording.copy_data(folder, tmp_path)

    def replay(name, store):
        scenes, lost = json.loads((folder / name).read_text()), []
        kinds = {scene["server"] for scene in scenes}
        servers = {kind: recording.start(start_vgi, kind, folder, tmp_path, store) for kind in kinds}
        for scene in scenes:
            player = recording.Player(servers[scene["server"]])
            for number, step in enumerate(scene["steps"]):
                old, new = decoded([step["answer"], player.play(step)], folder)
                lost += [f"{scene['name']}, step {number}: {loss}" for loss in losses(old, new, player.ids)]
        assert scenes
        assert not lost, "\n".join(lost)

    return replay


def test_the_format_that_this_build_writes_is_pinned():
    source = (ROOT / "runtime/store/src/stored.rs").read_text()
    version = int(re.search(r"FORMAT_VERSION: u32 = (\d+);", source)[1])
    assert {int(folder.name) for folder in FOLDERS} == set(range(1, version + 1))


def start_together_and_kill(store):
    """Kills replicas ever later in their start, where they migrate the store, until some get through it."""
    command = [
        BINARY,
        "serve",
        "--flight=127.0.0.1:0",
        "--store",
        store,
        "--execution-lease",
        recording.FOREVER,
    ]
    for milliseconds in count(0, 2):
        replicas = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
        time.sleep(milliseconds / 1000)
        for replica in replicas:
            replica.kill()
        said = [replica.communicate()[0] for replica in replicas]
        assert [replica.returncode for replica in replicas] == [-signal.SIGKILL] * 3
        if all(text.endswith("ready\n") for text in said):
            return


@each_version
def test_the_work_in_a_sqlite_store_goes_on(folder, replay, tmp_path):
    store = tmp_path / "state.db"
    store.write_bytes(gzip.decompress((folder / "store.sqlite.gz").read_bytes()))
    start_together_and_kill(store)
    replay("sqlite.json", store)


@each_version
def test_the_work_in_a_postgres_store_goes_on(folder, replay, postgres):
    psql = ["psql", "--no-psqlrc", "--quiet", "--set", "ON_ERROR_STOP=1", "--file", folder / "postgres.sql"]
    subprocess.run([*psql, postgres], check=True)
    start_together_and_kill(postgres)
    replay("postgres.json", postgres)


@each_version
def test_old_requests_get_their_old_replies(replay):
    replay("messages.json", "memory")


@pytest.fixture
def finish_early(start_server, tmp_path):
    """Finalizes an execution of `EARLY`, by default after a second substream with the same rows."""
    folder = ROOT / "tests/formats/early"
    (tmp_path / "state.db").write_bytes(gzip.decompress((folder / "store.sqlite.gz").read_bytes()))
    ids = json.loads((folder / "executions.json").read_text())

    def finish(name, substreams=2):
        execution = Execution(client, ids[name])
        if substreams == 2:
            execution.commit(1, EARLY[name][1])
        return execution.finalize(substreams).to_pylist()

    with start_server("--execution-lease", recording.FOREVER).connect() as client:
        yield finish


def test_an_early_profile_leaves_out_what_it_cannot_know(finish_early):
    figures = ["rows", "min", "max", "mean", "distinct", "p50"]
    assert {row["column"]: [row[name] for name in figures] for row in finish_early("profile")} == {
        "n": [6, "2", "4", 3, 3, pytest.approx(3, rel=0.01)],
        "folded": [6, "2.0", "1e30", pytest.approx(1e30 / 3), 3, None],
        "flag": [6, "false", "true", None, 2, None],
        "huge": [6, None, None, None, 3, None],
        "span": [6, None, None, None, None, None],
    }


def test_an_early_sum_or_count_is_right_or_an_error(finish_early):
    assert finish_early("sum with a flag") == [{"n": 120}]
    for name in ["sum with a hugeint", "intervals"]:
        with pytest.raises(pa.ArrowInvalid, match="an earlier release"):
            finish_early(name)


def test_an_early_count_of_intervals_finalizes_if_no_more_came(finish_early):
    assert finish_early("intervals", substreams=1) == [{"result": 2}]


@each_version
def test_every_field_keeps_its_name_and_number(folder):
    """This also covers the fields that no recorded reply sets."""
    for file in definitions(folder):
        source = re.sub(r"//.*", "", (ROOT / "proto" / file.name).read_text())
        bodies = dict(re.findall(r"^message (\w+) \{(\}|.*?^\})", source, re.MULTILINE | re.DOTALL))
        for message in file.message_type:
            for field in message.field:
                assert f" {field.name} = {field.number};" in bodies[message.name]
