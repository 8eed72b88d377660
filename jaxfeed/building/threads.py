"""How many threads build batches, unless the user says."""

from __future__ import annotations

from jaxfeed.datasets.spec import Spec
from jaxfeed.workers.threads import cores

_MOST_THREADS = 16
_FEW_SOURCES = 48  # with more, each read is so short that a second thread only waits for the GIL
_REMOTE_THREADS = 4


def pick_threads(spec: Spec, workers: int) -> int:
    """The threads for each process. Decoding uses every core.

    Plain reads need the GIL often, and the user's functions run one at a time.
    """
    if spec.needs_one_thread:
        return 1
    if spec.decodes_media or spec.transforms_media:
        useful = _MOST_THREADS
    else:
        useful = 1 if spec.runs_user_code or len(spec.source_names) > _FEW_SOURCES else 2
    threads = min(cores() // max(1, workers), useful)
    return max(threads, _REMOTE_THREADS if spec.is_remote else 1)
