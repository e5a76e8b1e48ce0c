"""A shop's REST API as a catalog. `tests/interop/connector_api.py` is such an API, and prints its URL.

ATTACH 'shop' (TYPE vgi, LOCATION 'anabranch worker --python python/examples/connector.py', url '...');
SELECT * FROM shop.sales.orders WHERE region = 'eu';
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from anabranch import AttachOptions, Predicates, Secret, SecretType
from anabranch.catalog import Catalog, Schema, View

Token = Annotated[Secret | None, SecretType("shop", "token")]


@dataclass
class Api:
    url: Annotated[str, "The API's base URL."]

    def items(self, path: str, token: Token, **query: object) -> Iterator[dict[str, Any]]:
        # The caller chooses the URL. A server that others share should allow only hosts that it knows.
        if not self.url.startswith(("http://", "https://")):
            raise ValueError("the option `url` must start with http:// or https://")
        query = {name: value for name, value in query.items() if value is not None}
        page = 1
        while page is not None:
            request = Request(f"{self.url}/{path}?{urlencode({**query, 'page': page})}")
            if token:
                request.add_unredirected_header("Authorization", f"Bearer {token.values['token']}")
            with urlopen(request, timeout=30) as response:
                body = json.load(response)
            yield from body["items"]
            page = body["next_page"]


class Customer(NamedTuple):
    id: int
    name: str


class Order(NamedTuple):
    id: int
    customer_id: int
    region: str
    day: date
    cents: Annotated[int, "The price, with tax."]


TOTALS = """SELECT customer_id, CAST(sum(cents) AS BIGINT) AS cents
FROM orders WHERE region = 'eu' GROUP BY customer_id"""

shop = Catalog("shop", options=Api, comment="A shop's customers and orders.")
shop.add(Schema("sales", views=[View("eu_totals", TOTALS, comment="What each customer spent in Europe.")]))


@shop.table("crm", primary_key="id")
def customers(*, api: AttachOptions[Api], token: Token) -> Iterator[Customer]:
    """Everyone who has an account."""
    for item in api.items("customers", token):
        yield Customer(item["id"], item["name"])


@shop.table("sales", primary_key="id", requires="region")
def orders(*, api: AttachOptions[Api], token: Token, where: Predicates) -> Iterator[Order]:
    """The API lists them for one region at a time."""
    since, until = where.bounds("day")
    for region in where.values("region"):
        for item in api.items("orders", token, region=region, since=since, until=until):
            yield Order(item["id"], item["customer"], region, date.fromisoformat(item["day"]), item["cents"])
