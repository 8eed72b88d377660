"""The most threads that build batches, unless the user says. `workers/tuning.py` may use fewer."""

from __future__ import annotations

from jaxfeed.datasets.spec import Spec
from jaxfeed.workers.threads import cores

_MOST_THREADS = 16
_FEW_SOURCES = 48  # with more, each read is so short that a second thread only waits for the GIL
_REMOTE_THREADS = 4


def pick_threads(spec: Spec, workers: int) -> int:
    """Decoding uses every core. Plain reads need the GIL often, and more so for many sources."""
    if spec.needs_one_thread:
        return 1
    if spec.decodes_media or spec.runs_user_code:
        useful = _MOST_THREADS
    else:
        useful = 2 if len(spec.source_names) <= _FEW_SOURCES else 1
    threads = min(cores() // max(1, workers), useful)
    return max(threads, _REMOTE_THREADS if spec.is_remote else 1)


def needs_tuning(spec: Spec) -> bool:
    """Whether fewer threads may be faster. Those of a remote read mostly wait, and for plain reads
    the trials would cost more than they gain."""
    return (spec.decodes_media or spec.runs_user_code) and not spec.is_remote
