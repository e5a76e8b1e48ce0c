"""A real S3 server on loopback: SeaweedFS, which `install --servers` provides."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

from conftest import EXTENSIONS
from proxy import Proxy
from pyarrow import fs

KEY_ID, SECRET = "tester", "not-a-real-secret"
PARTS = ["master", "volume", "filer", "s3"]


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


class Seaweed:
    def __init__(self, home):
        identity = {"name": "tester", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}
        (home / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
        names = [f"{part}.port{suffix}" for part in PARTS for suffix in ["", ".grpc"]]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        flags = {
            "dir": home,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3": "true",
            "s3.config": home / "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "volume.minFreeSpace": "100MiB",
            **ports,
        }
        command = [
            EXTENSIONS.parent / "bin/weed",
            "server",
            *(f"-{name}={value}" for name, value in flags.items()),
        ]
        with (home / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=home, stdout=log, stderr=log)
        self.listeners = {"s3": f"http://127.0.0.1:{ports['s3.port']}"}
        self.files = fs.S3FileSystem(
            access_key=KEY_ID,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=self.listeners["s3"],
            allow_bucket_creation=True,
        )
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
                self.files.create_dir("bucket")
                self.put("ready", b"yes")
                return
            time.sleep(0.2)
        self.kill()
        raise RuntimeError(f"SeaweedFS did not start:\n{(home / 'log').read_text()[-2000:]}")

    def put(self, key, data):
        with self.files.open_output_stream(f"bucket/{key}", compression=None) as out:
            out.write(data)

    def get(self, key):
        return self.files.open_input_stream(f"bucket/{key}", compression=None).read()

    def unfinished_uploads(self):
        url = f"{self.listeners['s3']}/bucket?uploads="
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        signing += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        answer = subprocess.check_output(
            ["curl", "--silent", "--fail", "--noproxy", "*", *signing, url], text=True
        )
        assert "ListMultipartUploadsResult" in answer, answer
        return answer.count("<UploadId>")

    def kill(self):
        self.process.kill()
        self.process.wait()


def variables(endpoint):
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}


class Meter(Proxy):
    """Keeps the requests that pass, and counts the bytes of the replies."""

    def __init__(self, seaweed):
        self.requests, self.replies = [], []
        super().__init__(seaweed, listener="s3")

    def forward_requests(self, link):
        while data := link.near.recv(1 << 18):
            self.requests.append(data[:500])
            link.far.sendall(data)

    def forward_replies(self, link):
        while data := link.far.recv(1 << 18):
            self.replies.append(len(data))
            link.near.sendall(data)
