"""The REST API that `python/examples/connector.py` reads. As a program, it prints its URL and serves."""

import json
import threading
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PAGE_SIZE = 40
REGIONS = ["eu", "us", "apac"]
CUSTOMERS = [{"id": n, "name": f"customer {n}"} for n in range(1, 51)]
ORDERS = [
    {
        "id": n,
        "customer": n % 50 + 1,
        "region": REGIONS[n % 3],
        "day": str(date(2026, 1, 1) + timedelta(n % 28)),
        "cents": 100 + n * 37 % 1000,
    }
    for n in range(1, 301)
]


class Api(ThreadingHTTPServer):
    """On a free loopback port. `requests` has the path and the query of each, and `token` is asked for."""

    def __init__(self, token=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = token
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.requests.append((url.path, query))
        if self.server.token and self.headers["Authorization"] != f"Bearer {self.server.token}":
            self.send_error(401)
        elif url.path == "/customers":
            self.send_page(CUSTOMERS, query)
        elif url.path != "/orders":
            self.send_error(404)
        elif "region" not in query:
            self.send_error(400, "orders are listed by region")
        else:
            since, until = query.get("since", "0000"), query.get("until", "9999")
            orders = [each for each in ORDERS if each["region"] == query["region"]]
            self.send_page([each for each in orders if since <= each["day"] <= until], query)

    def send_page(self, items, query):
        page = int(query.get("page", 1))
        end = page * PAGE_SIZE
        body = {"items": items[end - PAGE_SIZE : end], "next_page": page + 1 if end < len(items) else None}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    api = Api()
    print(api.url, flush=True)
    api.serve_forever()
