"""A pool of worker processes that never hangs on a dead worker and leaves nothing behind.

Workers are fresh interpreters. They are not forked, which is unsafe beside JAX's threads, and
they do not run the main script again: its functions travel by value.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import logging
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from typing import Any

import cloudpickle

from jaxfeed.errors import InputError, WorkerError
from jaxfeed.workers import channel, worker
from jaxfeed.workers.threads import Task, join_all

_log = logging.getLogger("jaxfeed")

_BOOT = (
    "import json, sys; sys.path[:], arguments, sys.argv[:] = json.loads(sys.argv[1]); "
    "from jaxfeed.workers.worker import main; main(*arguments)"
)
# Settings that change what `jax.numpy` computes, and so must match the parent's.
_JAX_SETTINGS = ("jax_enable_x64", "jax_threefry_partitionable", "jax_default_prng_impl")


def serialize(handler: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(handler))
    except Exception as error:
        raise InputError(
            f"The data and its transforms cannot be sent to worker processes: {error}. "
            "Open files, locks and clients inside the function, or pass workers=0."
        ) from error


class ProcessPool:
    """Runs a serialized handler. `finish` is applied to each result in this process."""

    def __init__(
        self,
        handler: bytes,
        workers: int,
        threads: int = 1,
        finish: Callable[[Any], Any] = lambda result: result,
    ) -> None:
        if worker.starting:
            raise WorkerError(
                "A module starts workers when it is imported, and workers import it to get "
                'their transforms. Put that code under `if __name__ == "__main__":`.'
            )
        self._numbers = itertools.count()
        self._links: list[_Link] = []
        # It also ends the workers of a pool that an interrupt has kept from reaching its owner.
        self._end_workers = weakref.finalize(self, _end_workers, self._links, os.getpid())
        self._new_link = functools.partial(_Link, handler, threads, finish)
        self.grow_to(workers)

    def grow_to(self, workers: int) -> None:
        try:
            while len(self._links) < workers:
                self._links.append(self._new_link())
        except OSError as error:
            self.close()
            raise WorkerError(f"Cannot start {workers} workers: {error}. Use fewer.") from error

    def start(self, task: Task) -> None:
        number = next(self._numbers)
        turn = number % len(self._links)
        # The least busy worker, and among equals the next in turn.
        link = min(self._links[turn:] + self._links[:turn], key=lambda link: len(link.waiting))
        link.ask("run", number, task)

    def update(self, change: Callable[[Any], Any]) -> None:
        """Each worker runs its later jobs with what `change` makes of its handler."""
        payload = serialize(change)
        for link in self._links:
            link.tell("update", payload)

    def submit(self, job: Any) -> Future[Any]:
        """`start`, for a caller that waits for several jobs at once."""
        future: Future[Any] = Future()
        self.start(Task(job, functools.partial(_settle, future)))
        return future

    def activity(self, task: Task) -> str:
        for link in self._links:
            if any(task is other for other, _ in list(link.waiting.values())):
                question = Task(task.job)
                link.ask("activity", next(self._numbers), question)
                question.wait(0.5)
                answer = question.value or "starting, or not answering"
                return f"{answer}, in worker process {link.process.pid}"
        return "place"

    def close(self) -> None:
        self._end_workers()


def _end_workers(links: list[_Link], owner: int) -> None:
    if os.getpid() != owner:  # a fork must leave its parent's workers alone
        return
    for link in links:
        link.hang_up()
    for link in links:
        link.reap()


class _Link:
    """One worker, with a thread for each direction so that neither side can block the caller."""

    def __init__(self, handler: bytes, threads: int, finish: Callable[[Any], Any]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs, _sigterm_held_back():
            self._socket.settimeout(None)
            theirs.settimeout(None)
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
            path = [os.fspath(entry) for entry in sys.path]
            arguments = [theirs.fileno(), os.getpid(), threads]
            setup = json.dumps([path, arguments, sys.argv[:1]])
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, setup],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=_environment(),
                start_new_session=True,  # Ctrl-C is for the parent, which then stops its workers
            )
        self.waiting: dict[int, tuple[Task, bool]] = {}
        self._finish = finish
        self._failure: WorkerError | None = None
        self._outbox: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        self._outbox.put(channel.pack(handler))
        self._threads = [
            threading.Thread(target=target, name="jaxfeed-link", daemon=True)
            for target in (self._send, self._receive)
        ]
        for thread in self._threads:
            thread.start()

    def ask(self, verb: str, number: int, task: Task) -> None:
        pieces = channel.pack((verb, number, task.job))
        task.on_cancel = functools.partial(self._cancel, number)
        self.waiting[number] = task, verb == "run"
        self._outbox.put(pieces)
        if self._failure:
            task.finish(None, self._failure)

    def tell(self, verb: str, content: bytes) -> None:
        self._outbox.put(channel.pack((verb, 0, content)))

    def hang_up(self) -> None:
        self._outbox.put(None)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def reap(self) -> None:
        self._exit_code(0.3)
        join_all(self._threads, 2.0)
        self._socket.close()

    def _cancel(self, number: int) -> None:
        self.waiting.pop(number, None)
        self._outbox.put(channel.pack(("cancel", number, None)))

    def _send(self) -> None:
        with contextlib.suppress(OSError):  # `_receive` reports the death
            while pieces := self._outbox.get():
                channel.send(self._socket, pieces)
                del pieces

    def _receive(self) -> None:
        try:
            while True:
                self._deliver(*channel.receive(self._socket))
        except EOFError:
            self._failure = WorkerError(_death_message(self.process.pid, self._exit_code(2.0)))
        except Exception as error:
            self._failure = WorkerError(f"A worker's result could not be received: {error!r}")
        for task, _ in list(self.waiting.values()):
            task.finish(None, self._failure)

    def _deliver(self, number: int, value: Any, error: BaseException | None) -> None:
        if number == worker.LOG_LINE:
            _log.log(*value)
        task, is_job = self.waiting.pop(number, (None, False))
        if task is None:
            return
        if is_job and error is None:
            try:
                value = self._finish(value)
            except Exception as caught:
                error = caught
        task.finish(value, error)

    def _exit_code(self, patience: float) -> int:
        try:
            return self.process.wait(patience)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()


@contextlib.contextmanager
def _sigterm_held_back() -> Iterator[None]:
    """A child that starts meanwhile inherits this, until it has a handler for the signal."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _settle(future: Future[Any], task: Task) -> None:
    with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
        if task.error is None:
            future.set_result(task.value)
        else:
            future.set_exception(task.error)


def _death_message(pid: int, code: int) -> str:
    if code >= 0:
        return f"Worker process {pid} exited with code {code}. Its own output may say why."
    name = signal.Signals(-code).name if -code in list(signal.Signals) else "a signal"
    return (
        f"Worker process {pid} was killed by {name} (signal {-code}). If the machine ran out of "
        "memory, lower workers, threads, prefetch or the batch size."
    )


def _environment() -> dict[str, str]:
    # A worker must never take the accelerator from its parent.
    env = os.environ | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    env.pop("JAX_PLATFORM_NAME", None)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        env.setdefault(name, "1")
    if config := getattr(sys.modules.get("jax"), "config", None):
        env |= {n.upper(): str(getattr(config, n)) for n in _JAX_SETTINGS if hasattr(config, n)}
    return env
