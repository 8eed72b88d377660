"""The program that a worker process runs."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import socket
import sys
import threading
import time
from typing import Any, NoReturn

from jaxfeed.errors import WorkerError
from jaxfeed.workers import channel
from jaxfeed.workers.tasks import Task
from jaxfeed.workers.threads import ThreadPool, activity_of

# True while a worker imports the modules that its handler needs.
starting = False


def main(descriptor: int, parent: int, threads: int, is_tuned: bool) -> None:
    link = socket.socket(fileno=descriptor)
    link.set_inheritable(False)
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    try:
        _Server(link, threads, is_tuned).serve()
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


class _Server:
    def __init__(self, link: socket.socket, threads: int, is_tuned: bool) -> None:
        self._link = link
        self._sending = threading.Lock()
        self._tasks: dict[int, Task] = {}
        self._pool = ThreadPool(self._load(channel.receive(link)), threads, is_tuned)

    def serve(self) -> None:
        while True:
            verb, number, job = channel.receive(self._link)
            if verb == "run":
                self._tasks[number] = Task(job, functools.partial(self._finish, number))
                self._pool.start(self._tasks[number])
            elif verb == "cancel":
                with contextlib.suppress(KeyError):
                    self._tasks.pop(number).cancel()
            else:
                self._reply(number, activity_of(job), None)

    def _load(self, payload: bytes) -> Any:
        global starting
        starting = True
        try:
            return pickle.loads(payload)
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
            pieces = channel.pack((number, value, error, self._pool.threads))
        except Exception as cause:
            error = WorkerError(
                f"A worker could not send its result ({cause}). Return arrays, text, bytes and "
                "plain containers from transforms, or pass workers=0."
            )
            pieces = channel.pack((number, None, error, self._pool.threads))
        with self._sending, contextlib.suppress(OSError):
            channel.send(self._link, pieces)
