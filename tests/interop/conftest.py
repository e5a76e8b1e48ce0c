import os
import subprocess
import sys
import tempfile
from pathlib import Path

import haybarn
import pytest
from pyarrow import flight

TARGET = Path(__file__).parents[2] / "target"
BINARY = Path(os.environ.get("ANABRANCH_BINARY", TARGET / "debug/anabranch")).absolute()
EXTENSIONS = Path(os.environ.get("DUCKDB_EXTENSIONS", TARGET / "interop/extensions")).absolute()
CATALOGS = {"anabranch": "anabranch", "conformance-worker": "example"}

# Every process that a test starts inherits the environment, and DuckDB starts some of them.
os.environ["QUERY_FARM_TELEMETRY_OPT_OUT"] = "1"
for variable in [name for name in os.environ if name.startswith(("ANABRANCH_", "AWS_"))]:
    del os.environ[variable]
# No S3 client here may ask a cloud's metadata address for keys.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Workers import the package from the checkout, and `anabranch.start` runs the server that is under test.
os.environ["PYTHONPATH"] = str(Path(__file__).parents[2] / "python")
os.environ["ANABRANCH_BINARY"] = str(BINARY)
# A job without a store of its own goes to the user's.
STATE_HOME = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = STATE_HOME.name


def python_flags(*names):
    """The flags that add these files of `udfs`."""
    files = [f"--python={Path(__file__).parent}/udfs/{name}.py" for name in names]
    return [*files, f"--python-interpreter={sys.executable}"]


class Server:
    """A `serve` process on free loopback ports. `listeners` has the URL of each, by name."""

    def __init__(self, store, *flags, binary="anabranch", listeners=None, stderr=None):
        self.catalog = CATALOGS.get(binary, "anabranch")
        program = BINARY if binary == "anabranch" else BINARY.parent / binary
        self.command = [program, "serve", "--store", store]
        self.flags = flags
        self.stderr = stderr
        self.listeners = {"flight": "grpc://127.0.0.1:0", **(listeners or {})}
        self.start()

    def start(self):
        addresses = [f"--{name}={url.partition('://')[2]}" for name, url in self.listeners.items()]
        command = [*self.command, *addresses, *self.flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self.stderr, text=True)
        for line in self.process.stdout:
            if line == "ready\n":
                return
            name, url = line.split()
            self.listeners[name] = url
        raise RuntimeError(f"the server exited with code {self.process.wait()} before it was ready")

    def connect(self):
        # Without this option, gRPC shares one connection among all clients of the process.
        options = [("grpc.use_local_subchannel_pool", 1)]
        return flight.connect(self.listeners["flight"], generic_options=options)

    def attach(self, duckdb, transport="unix", alias="a", options=""):
        """Attaches the catalog over `unix`, `tcp` or `http`."""
        location = self.listeners[f"vgi-{transport}"]
        options = options and f", {options}"
        return duckdb.execute(
            f"ATTACH '{self.catalog}' AS {alias} (TYPE vgi, LOCATION '{location}'{options})"
        )

    def kill(self):
        """Sends SIGKILL, unless the process is gone."""
        if not self.process.stdout.closed:
            self.process.kill()
            self.process.communicate()

    def restart(self, *flags):
        """Kills the process and starts another, with its addresses and store. Any flags replace the old."""
        self.kill()
        self.flags = flags or self.flags
        self.start()


class VgiServers:
    """Starts servers that listen on every VGI transport, and kills them at the end of a `with`."""

    def __init__(self):
        # pytest's own directories can be too deep for the address of a Unix socket.
        self.directory = tempfile.TemporaryDirectory()
        self.servers = []

    def __call__(self, *flags, store=None, **options):
        home = Path(self.directory.name)
        listeners = {
            "vgi-unix": f"unix://{home}/{len(self.servers)}.sock",
            "vgi-tcp": "tcp://127.0.0.1:0",
            "vgi-http": "http://127.0.0.1:0",
        }
        self.servers.append(Server(store or home / "state.db", *flags, listeners=listeners, **options))
        return self.servers[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.kill()
        self.directory.cleanup()


def shared(server):
    yield server
    alive = server.process.poll() is None
    server.kill()
    assert alive, "the shared server died"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The server that most tests of Flight share."""
    yield from shared(Server(tmp_path_factory.mktemp("store") / "state.db"))


@pytest.fixture
def client(server):
    with server.connect() as client:
        yield client


@pytest.fixture
def start_server(tmp_path):
    """Starts servers that are the test's own. They all use one store."""
    servers = []

    def start(*flags):
        servers.append(Server(tmp_path / "state.db", *flags))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def postgres():
    """The URL of a PostgreSQL server that is the test's own."""
    control = Path(__file__).parents[1] / "postgres"
    # Its owner may be another user, who cannot enter pytest's directories.
    with tempfile.TemporaryDirectory() as directory:
        yield subprocess.check_output([control, "start", directory], text=True).strip()
        subprocess.check_call([control, "crash", directory])


@pytest.fixture(scope="session")
def vgi_server():
    """A shared `anabranch` with every VGI listener."""
    with VgiServers() as start:
        yield from shared(start())


@pytest.fixture(scope="session")
def conformance_server():
    """The same for `conformance-worker`."""
    with VgiServers() as start:
        yield from shared(start(binary="conformance-worker"))


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def files_server(data_dir):
    """A module's own server, with every VGI listener and a data directory."""
    with VgiServers() as start:
        yield from shared(start("--data-dir", data_dir))


@pytest.fixture
def start_vgi():
    """Starts servers of the test's own, with every VGI listener. By default they all use one store."""
    with VgiServers() as start:
        yield start


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """A directory with `tokens`, and a `.pem` and a `.key` for a CA and for those whom it vouches for."""
    home = tmp_path_factory.mktemp("keys")
    (home / "tokens").write_text("ada ada-token\nbo bo-token\n")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    for name in ["ca", "server", "ada", "bo"]:
        extra = "-addext keyUsage=keyCertSign" if name == "ca" else signed
        command = f"{new} -subj /CN={name} -out {name}.pem -keyout {name}.key {extra}"
        subprocess.run(command.split(), cwd=home, check=True, capture_output=True)
    return home


def open_duckdb(*extensions, **config):
    """A new database with these extensions, which downloads nothing."""
    database = haybarn.connect(config={"autoinstall_known_extensions": False, **config})
    for name in extensions:
        database.load_extension(str(EXTENSIONS / f"{name}.duckdb_extension"))
    return database


@pytest.fixture
def duckdb():
    with open_duckdb("httpfs", "vgi") as connection:
        yield connection
