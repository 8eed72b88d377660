"""A loopback file server that adds delay, injects faults and counts requests.

It is written on asyncio's bare protocol so that, in a benchmark, it is not what is measured.
"""

import asyncio
import collections
import os
import re
import threading
import urllib.parse


class WebServer:
    """`faults` are dealt to the next requests for shards: a status, "cut", "flip" or "hang".

    `delay` is in seconds, or is a function that gives them for each request.
    """

    def __init__(self, folder, delay=0.0):
        self.folder, self.delay = folder, delay
        self.faults = collections.deque()
        self.requests = self.bytes = 0  # of shards
        self.index_requests = self.index_bytes = 0
        self._connections = set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        start = self._loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=1024)
        self._server = self._loop.run_until_complete(start)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        def stop():
            self._server.close()
            for transport in list(self._connections):
                transport.abort()
            self._loop.call_soon(self._loop.stop)

        self._loop.call_soon_threadsafe(stop)
        self._thread.join()
        self._loop.close()


class _Connection(asyncio.Protocol):
    def __init__(self, server):
        self._server, self._request = server, b""

    def connection_made(self, transport):
        self._transport = transport
        self._server._connections.add(transport)

    def connection_lost(self, error):
        self._server._connections.discard(self._transport)

    def data_received(self, data):
        self._request += data
        if self._request.endswith(b"\r\n\r\n"):
            request, self._request = self._request.decode(), b""
            delay = self._server.delay
            seconds = delay() if callable(delay) else delay
            self._server._loop.call_later(seconds, self._answer, request)

    def _answer(self, request):
        server, (method, target, _) = self._server, request.split(" ", 2)
        path = f"{server.folder}/{urllib.parse.unquote(target)}"
        is_shard = ".array_record" in path
        fault = server.faults.popleft() if server.faults and is_shard else None
        if fault == "hang":
            return
        if isinstance(fault, int) or not os.path.isfile(path):
            return self._send(fault or 404, "Content-Length: 0")
        with open(path, "rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            asked = re.search(r"range: bytes=(\d+)-(\d+)", request, re.IGNORECASE)
            start, end = (
                (int(asked[1]), min(int(asked[2]) + 1, stat.st_size))
                if asked
                else (0, stat.st_size)
            )
            if asked and start >= end:
                return self._send(416, "Content-Length: 0")
            body = os.pread(file.fileno(), end - start, start) if method == "GET" else b""
        server.requests += is_shard
        server.bytes += is_shard * len(body)
        if path.endswith(".index"):
            server.index_requests += 1
            server.index_bytes += len(body)
        headers = f'Content-Length: {end - start}\r\nETag: "{stat.st_mtime_ns}"'
        headers += f"\r\nContent-Range: bytes {start}-{end - 1}/{stat.st_size}" * bool(asked)
        body = bytes(byte ^ 1 for byte in body) if fault == "flip" else body
        self._send(
            206 if asked else 200, headers, body[: len(body) // 2] if fault == "cut" else body
        )
        if fault == "cut":
            self._transport.close()

    def _send(self, status, headers, body=b""):
        self._transport.write(f"HTTP/1.1 {status} Status\r\n{headers}\r\n\r\n".encode() + body)
