"""Anabranch for Python. `connect` calls a server, decorators declare functions, and `start` serves them."""

from ._attached import AttachedCatalog
from ._authoring.decorators import aggregate, buffering, row_transform, scalar, table, table_in_out
from ._authoring.parameters import AttachOptions, Principal, SecretType, Setting
from ._authoring.predicates import Predicates
from ._client import Client, connect
from ._errors import Error, TransientError, UnavailableError
from ._execution import Execution
from ._filters import Filters
from ._functions import Function, Parameter
from ._input import Data, Partition
from ._jobs import Job, RowCounts
from ._listing import CatalogInfo
from ._reader import Reader
from ._request import Arguments, At, Options, Secret
from ._server import Server, start

__all__ = [
    "Arguments",
    "At",
    "AttachOptions",
    "AttachedCatalog",
    "CatalogInfo",
    "Client",
    "Data",
    "Error",
    "Execution",
    "Filters",
    "Function",
    "Job",
    "Options",
    "Parameter",
    "Partition",
    "Predicates",
    "Principal",
    "Reader",
    "RowCounts",
    "Secret",
    "SecretType",
    "Server",
    "Setting",
    "TransientError",
    "UnavailableError",
    "aggregate",
    "buffering",
    "connect",
    "row_transform",
    "scalar",
    "start",
    "table",
    "table_in_out",
]
