"""The client, and `connect`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from ._attached import AttachedCatalog
from ._caller import Caller
from ._connection import Connection
from ._execution import Execution
from ._functions import Function, Functions
from ._jobs import Job, parse_job
from ._listing import CatalogInfo, parse_catalog
from ._places import Places
from ._request import Secret, encode_secrets

Pem: TypeAlias = str | os.PathLike[str] | bytes


def connect(
    url: str = "grpc://127.0.0.1:8815",
    *,
    token: str | None = None,
    tls_ca: Pem | None = None,
    tls_cert: Pem | None = None,
    tls_key: Pem | None = None,
    retries: int = 10,
) -> Client:
    """Connects to `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`, and checks that the server lets us in.

    `tls_ca` has the authorities to trust, and `tls_cert` and `tls_key` are the client's own certificate. Each
    is the path of a PEM file, or its bytes. `retries` bounds the repeats of a request that is safe to repeat.
    """
    # These errors quote nothing, because a credential may be in the wrong place.
    address = re.fullmatch(r"grpc(?:\+tcp|\+tls)?://(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})/?", url)
    if not address or int(address[1]) > 65535:
        raise ValueError("the URL must be grpc://HOST:PORT or grpc+tls://HOST:PORT")
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ValueError("a token must be printable ASCII, with no space or line end")
    if (tls_cert is None) != (tls_key is None):
        raise ValueError("`tls_cert` and `tls_key` go together")
    if not url.startswith("grpc+tls:") and (tls_ca is not None or tls_cert is not None):
        raise ValueError("certificates need a URL that starts with grpc+tls://")
    if retries < 0:
        raise ValueError("`retries` cannot be negative")
    pems = _pem("tls_ca", tls_ca), _pem("tls_cert", tls_cert), _pem("tls_key", tls_key)
    connection = Connection(url, retries, token, *pems)
    # Enough to get past a dead replica, and few enough to report a wrong address at once.
    connection.retrying(connection.check, at_most=2)
    return Client(connection)


def _pem(option: str, source: Pem | None) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, str) and ("\n" in source or "-----BEGIN " in source):
        source = source.encode()
    pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    if b"-----BEGIN " not in pem:
        raise ValueError(f"`{option}` is not in PEM")
    return pem


class Client(Caller):
    """A client, from `connect`. Threads can share it. It can be pickled, with its credentials."""

    def __setstate__(self, state: dict[str, object]) -> None:
        # A client that version 0.1.0 pickled lacks this.
        self.__dict__.update({"_overloads": {}, **state})

    def functions(self, name: str | None = None) -> list[Function]:
        """Lists each overload of every function, or of the one with this name."""
        return Functions(self._connection.retrying(lambda: self._connection.functions(name)))

    def catalogs(self) -> list[CatalogInfo]:
        """Lists the catalogs, with their options. The one that has every function is first."""
        listed = self._connection.retrying(lambda: self._connection.action("catalogs", {}))
        return [parse_catalog(each) for each in listed["catalogs"]]

    def catalog(self, name: str, /, **options: object) -> AttachedCatalog:
        """Attaches a catalog with these options, to see what it holds and to make calls through it."""
        return AttachedCatalog(self._connection, name, options)

    def jobs(self) -> list[Job]:
        """Lists your jobs, by name."""
        listed = self._connection.retrying(lambda: self._connection.action("jobs", {}))
        return [parse_job(job) for job in listed["jobs"]]

    def delete_job(self, name: str) -> None:
        """Deletes a job, so that its rows are called for again."""
        self._connection.action("delete_job", {"name": name})

    def attach(self, execution_id: str, *, secrets: Sequence[Secret] | None = None) -> Execution:
        """A handle on an execution that is open already. The server keeps no secrets, so give them again.

        Nor does it know of `inputs` and `keep`, which only the handle from `open` and its pickles apply.
        """
        return Execution(self._connection, execution_id, encode_secrets(secrets), Places())

    def close(self) -> None:
        """Closes each connection once its call has ended. A later call connects again."""
        self._connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<anabranch.Client at {self._connection.url}>"
