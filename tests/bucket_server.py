"""As much of S3 and of Cloud Storage's XML API as jaxfeed uses, on loopback, with faults."""

import collections
import contextlib
import html
import http.server
import re
import secrets
import threading
import urllib.parse


class BucketServer(http.server.ThreadingHTTPServer):
    """One bucket, held in `objects`.

    `before(request)` is called ahead of each request's body, and `after(request)` when it has
    taken effect. Each may wait, and may return a status and an error code to answer with.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.uploads, self.requests = {}, {}, []
        self.before = self.after = lambda request: None
        self.closed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closed.set()
        self.shutdown()
        self.server_close()


def faults(*answers, on=lambda request: True):
    """A hook that gives these answers to the next requests that `on` picks."""

    def hook(request):
        with contextlib.suppress(IndexError):
            return hook.left.popleft() if on(request) else None

    hook.left = collections.deque(answers)
    return hook


class Request(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        self.key = urllib.parse.unquote(url.path).removeprefix("/bucket").lstrip("/")
        self.query = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        self.part = int(self.query.get("partNumber", 0))
        self.body, self.length = b"", int(self.headers.get("Content-Length", 0))
        self.server.requests.append(Seen(self.command, self.key, self.part, self.headers))
        fault = self.server.before(self)
        self.body += self.rfile.read(self.length - len(self.body))
        if len(self.body) < self.length:
            raise ConnectionResetError
        if not fault:
            answer = getattr(self, f"_{self.command.lower()}")()
            fault = self.server.after(self)
        if fault == "drop":
            raise ConnectionResetError
        status, body, headers = self._error(*fault) if fault else answer
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "ETag": '"tag"', **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _error(self, status, code=None, headers=None):
        body = f"<Error><Code>{code}</Code><Key>{html.escape(self.key)}</Key></Error>"
        return status, body.encode() if code else b"", headers or {}

    def _get(self):
        if "list-type" in self.query:
            return self._list(self.query.get("prefix", ""))
        if (data := self.server.objects.get(self.key)) is None:
            return self._error(404, "NoSuchKey")
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return 200, data, {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        start, end = int(asked[1]), min(int(asked[2]) + 1, len(data))
        if start >= end:
            return self._error(416, "InvalidRange")
        place = f"bytes {start}-{end - 1}/{len(data)}"
        headers = {"Content-Range": place, "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        return 206, data[start:end], headers

    _head = _get

    def _list(self, prefix):
        items = set()
        for key, data in list(self.server.objects.items()):
            name, slash, _ = html.escape(key.removeprefix(prefix)).partition("/")
            path = html.escape(prefix) + name
            if key.startswith(prefix) and slash:
                items.add(f"<CommonPrefixes><Prefix>{path}/</Prefix></CommonPrefixes>")
            elif key.startswith(prefix):
                items.add(
                    f'<Contents><Key>{path}</Key><Size>{len(data)}</Size><ETag>"tag"</ETag>'
                    "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
                )
        return 200, f"<ListBucketResult>{''.join(sorted(items))}</ListBucketResult>".encode(), {}

    def _put(self):
        if self.part:
            self.server.uploads.get(self.query["uploadId"], {})[self.part] = self.body
        elif self.key in self.server.objects and (
            self.headers["If-None-Match"] or self.headers["x-goog-if-generation-match"]
        ):
            return self._error(412, "PreconditionFailed")
        else:
            self.server.objects[self.key] = self.body
        return 200, b"", {}

    def _post(self):
        if "uploads" in self.query:
            self.server.uploads[upload := secrets.token_hex(4)] = {}
            return 200, f"<Result><UploadId>{upload}</UploadId></Result>".encode(), {}
        if "delete" in self.query:
            key = re.search("<Key>(.*)</Key>", self.body.decode())[1]
            self.server.objects.pop(html.unescape(key), None)
            answer = f"<DeleteResult><Deleted><Key>{key}</Key></Deleted></DeleteResult>"
            return 200, answer.encode(), {}
        if (parts := self.server.uploads.pop(self.query["uploadId"], None)) is None:
            return self._error(404, "NoSuchUpload")
        self.server.objects[self.key] = b"".join(parts[number] for number in sorted(parts))
        return 200, b'<Result><ETag>"tag"</ETag></Result>', {}

    def _delete(self):
        if "uploadId" in self.query:
            self.server.uploads.pop(self.query["uploadId"], None)
        else:
            self.server.objects.pop(self.key, None)
        return 204, b"", {}


Seen = collections.namedtuple("Seen", "method key part headers")
