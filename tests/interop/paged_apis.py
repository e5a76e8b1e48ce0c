"""An API in each style of paging, at the path that its recipe in `docs/apis.md` calls."""

import json

from mock_api import Response

SIZE = 5


class Shelf:
    """The items, and what goes wrong from the third request on."""

    def __init__(self, count, quirk):
        self.count, self.quirk, self.asked = count, quirk, 0

    @property
    def size(self):
        return {"smaller pages": 3, "larger pages": 8}.get(self.quirk, SIZE) if self.asked > 2 else SIZE

    def take(self, start):
        """A page's items, and where the next starts unless it is the last."""
        end = (
            start if self.quirk == "an empty page" and self.asked == 3 else min(start + self.size, self.count)
        )
        return [{"id": f"i{n}"} for n in range(start, end)], end if end < self.count else None

    def after(self, token):
        """The same for an opaque token, which needs escaping."""
        items, end = self.take(int(token.split("+/")[0]) if token else 0)
        return items, None if end is None else f"{end}+/{self.asked}="

    def route(self, style):
        def answer(request):
            self.asked += 1
            if self.quirk == "a lasting failure" and self.asked > 2:
                return Response(status=404)
            if self.quirk == "an error as a page" and self.asked > 2:
                return {"error": "quota"}
            if self.quirk == "a passing failure" and self.asked == 3:
                return Response(status=429)
            return style(self, request)

        return answer


def link(shelf, request):
    items, end = shelf.take(int(request.query.get("since", 0)))
    following = f"<{request.path}?since={end}&n={shelf.asked}>; rel=next"
    return Response(items, headers={} if end is None else {"Link": following})


def cursor(shelf, request):
    items, token = shelf.after(request.query.get("pageToken"))
    return {key: value for key, value in {"files": items, "nextPageToken": token}.items() if value}


def next_url(shelf, request):
    items, end = shelf.take(int(request.query.get("from", 0)))
    following = {} if end is None else {"nextRecordsUrl": f"{request.path}?from={end}&n={shelf.asked}"}
    return {"totalSize": shelf.count, "done": end is None, "records": items, **following}


def last_item(shelf, request):
    items, end = shelf.take(int(request.query.get("starting_after", "i-1")[1:]) + 1)
    return {"object": "list", "data": items, "has_more": end is not None}


def offset(shelf, request):
    start = int(request.query.get("startAt", 0))
    return {"startAt": start, "maxResults": shelf.size, "total": shelf.count, "issues": shelf.take(start)[0]}


def number(shelf, request):
    items, _ = shelf.take((int(request.query.get("page", 1)) - 1) * shelf.size)
    return {"total_count": shelf.count, "items": items}


def body(shelf, request):
    sent = json.loads(request.body)
    assert (request.method, sent["page_size"]) == ("POST", 100)
    items, token = shelf.after(sent.get("start_cursor"))
    return {"results": items, "has_more": token is not None, "next_cursor": token}


STYLES = {
    "/repos": link,
    "/files": cursor,
    "/query": next_url,
    "/charges": last_item,
    "/search": offset,
    "/products": number,
    "/pages": body,
}
