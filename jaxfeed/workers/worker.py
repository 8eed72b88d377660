"""The program that a worker process runs."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from jaxfeed.errors import WorkerError
from jaxfeed.workers import channel
from jaxfeed.workers.threads import Task, ThreadPool, activity_of

# True while a worker imports the modules that its handler needs.
starting = False
# In place of the number of a job, in a message that holds a line for the log.
LOG_LINE = -1


def main(descriptor: int, parent: int, threads: int) -> None:
    # A scheduler may send SIGTERM to the whole job, and the parent still needs batches until it
    # has saved. A handler, unlike SIG_IGN, is not passed on to the programs that a map starts.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.siginterrupt(signal.SIGTERM, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    link = socket.socket(fileno=descriptor)
    link.set_inheritable(False)
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    try:
        _Server(link, threads).serve()
    except EOFError:
        _leave()


def _watch(parent: int) -> None:
    # The socket alone is not enough: a fork of the parent may hold its end open.
    while os.getppid() == parent:
        time.sleep(0.5)
    _leave()


def _leave() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)  # at once, whatever a transform is doing


class _LogToParent(logging.Handler):
    """The parent's logger is the one that the program has set up."""

    def __init__(self, reply: Callable[[int, Any, None], None]) -> None:
        super().__init__()
        self._reply = reply

    def emit(self, record: logging.LogRecord) -> None:
        self._reply(LOG_LINE, (record.levelno, record.getMessage()), None)


class _Server:
    def __init__(self, link: socket.socket, threads: int) -> None:
        self._link = link
        self._sending = threading.Lock()
        self._tasks: dict[int, Task] = {}
        log = logging.getLogger("jaxfeed")
        log.addHandler(_LogToParent(self._reply))
        log.propagate = False
        self._handler = self._load(channel.receive(link))
        self._pool = ThreadPool(lambda job: self._handler(job), threads)

    def serve(self) -> None:
        while True:
            verb, number, job = channel.receive(self._link)
            if verb == "run":
                self._tasks[number] = Task(job, functools.partial(self._finish, number))
                self._pool.start(self._tasks[number])
            elif verb == "update":
                self._handler = self._load(job, self._handler)
            elif verb == "cancel":
                with contextlib.suppress(KeyError):
                    self._tasks.pop(number).cancel()
            else:
                self._reply(number, activity_of(job), None)

    def _load(self, payload: bytes, earlier: Any = None) -> Any:
        """The handler that is sent, or that the function which is sent makes of an earlier one."""
        global starting
        starting = True
        try:
            return pickle.loads(payload) if earlier is None else pickle.loads(payload)(earlier)
        except BaseException as cause:
            error = WorkerError(f"A worker could not start: {type(cause).__name__}: {cause}")
            error.__cause__ = cause

            def refuse(job: Any) -> NoReturn:
                raise error

            return refuse
        finally:
            starting = False

    def _finish(self, number: int, task: Task) -> None:
        self._tasks.pop(number, None)
        self._reply(number, task.value, task.error)

    def _reply(self, number: int, value: Any, error: BaseException | None) -> None:
        try:
            pieces = channel.pack((number, value, error))
        except Exception as cause:
            error = WorkerError(
                f"A worker could not send its result ({cause}). Return arrays, text, bytes and "
                "plain containers from transforms, or pass workers=0."
            )
            pieces = channel.pack((number, None, error))
        with self._sending, contextlib.suppress(OSError):
            channel.send(self._link, pieces)
