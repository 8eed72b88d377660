"""Tells the user once that the loop mostly waits for their maps."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator

from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.views.batch_map import BatchMap
from jaxfeed.datasets.views.map import Map
from jaxfeed.feed.prefetch import Timings
from jaxfeed.workers.threads import cores

_log = logging.getLogger("jaxfeed")

_LEAST_WAIT_SECONDS = 1.0


class SlowMapWarning:
    """It counts from the first batch on, since that one pays for imports and for opening files."""

    def __init__(self, stages: set[str]) -> None:
        self._stages = stages
        self._first: tuple[float, float] | None = None  # the time, and the wait so far

    @classmethod
    def of(cls, node: Node) -> SlowMapWarning | None:
        """None if the data has no map of the user's."""
        stages = set(_stages_of_maps(node))
        return cls(stages) if stages else None

    def warn_if_due(self, timings: Timings) -> bool:
        """Whether the matter is settled."""
        if self._first is None:
            self._first = time.perf_counter(), timings.waited
        waited = timings.waited - self._first[1]
        if waited < _LEAST_WAIT_SECONDS or 2 * waited < time.perf_counter() - self._first[0]:
            return False
        seconds = {stage: timings.by_stage[stage] for stage in sorted(self._stages)}
        if 2 * sum(seconds.values()) < timings.by_stage.total():
            return False
        if cores() > 1:
            _log.warning(
                f"The loop mostly waits for {max(seconds, key=seconds.__getitem__)}, and your "
                'functions run one at a time in a process. Pass Feed(workers="auto") to run them '
                "on all cores."
            )
        return True


def _stages_of_maps(node: Node) -> Iterator[str]:
    if isinstance(node, Map | BatchMap) and not node.function.is_builtin:
        yield node.function.stage
    for child in node.children:
        yield from _stages_of_maps(child)
