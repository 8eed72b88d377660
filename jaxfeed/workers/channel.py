"""Messages between a process and its own workers, over a private socket pair.

Nothing goes through named shared memory, so a killed process leaves nothing behind, and a
message that is cut off shows as the end of the stream.
"""

from __future__ import annotations

import io
import pickle
import socket
import struct
import traceback
from typing import Any

import cloudpickle
import numpy as np

from jaxfeed.errors import JaxfeedError

_INLINE_BYTES = 1 << 16


class WorkerTraceback(Exception):
    """The text of a traceback in a worker."""


def _revive(pickled: bytes, text: str, cause: bytes) -> BaseException:
    error: BaseException = pickle.loads(pickled)
    remote = WorkerTraceback("\n" + text)
    try:
        original = pickle.loads(cause)
        original.__cause__ = remote
    except Exception:  # there was no cause, or its class cannot be rebuilt
        original = remote
    error.__cause__ = original
    return error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends errors with their cause and traceback, which pickle would drop."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, BaseException):
            return super().reducer_override(value)
        text = "".join(traceback.format_exception(value))
        plain = _dumps_if_sound(value) or pickle.dumps(JaxfeedError(f"{value!r} in a worker."))
        return _revive, (plain, text, _dumps_if_sound(value.__cause__))


def _dumps_if_sound(value: Any) -> bytes:
    try:
        data: bytes = cloudpickle.dumps(value)
        pickle.loads(data)
    except Exception:
        return b""
    return data


def pack(message: Any) -> list[Any]:
    """The pieces to send. Large arrays are not copied."""
    buffers: list[memoryview] = []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _INLINE_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    body = io.BytesIO()
    _Pickler(body, protocol=5, buffer_callback=keep_inline).dump(message)
    parts = [body.getbuffer(), *buffers]
    return [struct.pack(f"<{len(parts) + 1}Q", len(parts), *(p.nbytes for p in parts)), *parts]


def send(link: socket.socket, pieces: list[Any]) -> None:
    for piece in pieces:
        link.sendall(piece, getattr(socket, "MSG_NOSIGNAL", 0))


def receive(link: socket.socket) -> Any:
    """The next message. Raises `EOFError` when the other side is gone."""
    (count,) = struct.unpack("<Q", _take(link, 8))
    body, *buffers = (_take(link, n) for n in struct.unpack(f"<{count}Q", _take(link, 8 * count)))
    return pickle.loads(body, buffers=buffers)


def _take(link: socket.socket, size: int) -> memoryview:
    view = np.empty(size, np.uint8).data
    done = 0
    while done < size:
        try:
            got = link.recv_into(view[done:], 0, socket.MSG_WAITALL)
        except OSError:
            got = 0
        if not got:
            raise EOFError
        done += got
    return view
