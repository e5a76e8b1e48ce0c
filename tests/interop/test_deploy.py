"""Starts a server as the files in deploy/ would, but on loopback and under a temporary root."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
import tomllib
from conftest import BINARY
from observe import PATIENCE, certify, get, until
from protocol import END, Execution, read_reply
from pyarrow import flight

DEPLOY = Path(__file__).parents[2] / "deploy"
SETTINGS, DOCKERFILE, COMPOSE, STATEFUL_SET, UNIT = (
    (DEPLOY / name).read_text()
    for name in [
        "anabranch.toml",
        "Dockerfile",
        "compose.yaml",
        "kubernetes/statefulset.yaml",
        "anabranch.service",
    ]
)
BATCH = pa.record_batch({"n": [1, 2, 3]})


def find(pattern, text):
    found = re.findall(pattern, text, re.MULTILINE)
    assert found, f"nothing matches {pattern}"
    return found


def container():
    """The arguments, the variables and the directory of secrets. Compose and Kubernetes keep the image's."""
    assert not re.search(r"^\s*(command|args|entrypoint|env\w*):", COMPOSE + STATEFUL_SET, re.MULTILINE)
    arguments = json.loads(find(r"^CMD (.*)", DOCKERFILE)[0])
    return (
        arguments,
        find(r"^ENV (.*)", DOCKERFILE.partition("AS python")[0]),
        find(r"secrets, mountPath: (\S+),", STATEFUL_SET)[0],
    )


def systemd():
    credentials = "/run/credentials/anabranch.service"
    assert find(r"^LoadCredential=(.*):", UNIT) == ["tokens", "tls.crt", "tls.key"]
    arguments = shlex.split(find(r"^ExecStart=(.*)", UNIT)[0])[1:]
    return arguments, find(r"^Environment=(.*)", UNIT.replace("%d", credentials)), credentials


class Bearer(flight.ClientMiddlewareFactory):
    def start_call(self, _):
        return self.Header()

    class Header(flight.ClientMiddleware):
        def sending_headers(self):
            return {"authorization": "Bearer a-token-for-this-test"}


class Deployment:
    def __init__(self, root, arguments, variables, secrets):
        def local(text):
            text = re.sub(r"/(etc|run|var)/", rf"{root}\g<0>", text)
            return re.sub(r"(0\.0\.0\.0|127\.0\.0\.1):\d+", "127.0.0.1:0", text)

        for directory in ["/etc/anabranch", "/var/lib/anabranch", secrets]:
            Path(local(directory)).mkdir(parents=True)
        (root / "etc/anabranch/anabranch.toml").write_text(local(SETTINGS))
        Path(local(secrets), "tokens").write_text("engine a-token-for-this-test\n")
        self.certificate = certify(Path(local(secrets)))
        self.command = [BINARY, *map(local, arguments)]
        self.environment = os.environ | dict(local(variable).split("=", 1) for variable in variables)
        self.log = root / "log"

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.urls = {}
        while (line := self.process.stdout.readline()) != "ready\n":
            assert line, self.log.read_text()
            self.urls.update([line.split()])

    def connect(self, *middleware):
        return flight.connect(self.urls["flight"], tls_root_certs=self.certificate, middleware=middleware)

    def probe(self, path):
        return get(self.urls["admin"], path)[0]


@pytest.fixture(params=[container, systemd])
def deployment(request, tmp_path):
    deployment = Deployment(tmp_path, *request.param())
    deployment.start()
    yield deployment
    deployment.process.kill()
    deployment.process.communicate()


def test_it_answers_its_probes_and_needs_tls_and_a_token(deployment):
    for path in ["/metrics", *find(r"path: (/\w+)", STATEFUL_SET), *find(r":9090(/\w+)", DOCKERFILE)]:
        assert deployment.probe(path) == 200
    assert list(deployment.connect(Bearer()).list_flights())
    with pytest.raises(flight.FlightUnauthenticatedError):
        list(deployment.connect().list_flights())
    with pytest.raises(flight.FlightUnavailableError):
        list(flight.connect(deployment.urls["flight"].replace("+tls", "")).list_flights())


def test_a_fan_out_outlives_a_rolling_restart(deployment):
    execution = Execution.open(deployment.connect(Bearer()), "partial_sum")
    writer, reader = execution.begin(0, [BATCH])
    deployment.process.terminate()
    until(lambda: deployment.probe("/readyz") == 503)
    assert deployment.probe("/healthz") == 200

    writer.write_metadata(END)
    assert read_reply(reader)[1]["committed"]
    writer.close()
    deployment.process.communicate(timeout=PATIENCE)
    assert deployment.process.returncode == 0

    deployment.start()
    assert execution.through(deployment.connect(Bearer())).finalize(1).to_pylist() == [{"n": 6}]
    assert {json.loads(line)["level"] for line in deployment.log.read_text().splitlines()} == {"INFO"}


def test_the_files_agree_on_ports_and_leave_time_for_the_drain():
    settings = tomllib.loads(SETTINGS)
    ports = [settings[listener].partition(":")[2] for listener in ["flight", "admin"]]
    assert find(r"containerPort: (\d+)", STATEFUL_SET) == find(r':(\d+)"$', COMPOSE) == ports
    for pattern, text in [
        (r"stop_grace_period: (\d+)s", COMPOSE),
        (r"terminationGracePeriodSeconds: (\d+)", STATEFUL_SET),
        (r"TimeoutStopSec=(\d+)", UNIT),
    ]:
        assert int(find(pattern, text)[0]) >= settings["drain_timeout"] + 5
