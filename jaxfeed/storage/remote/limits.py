"""How long a failing or silent store is waited for."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from jaxfeed.errors import InputError

_DEFAULT_RETRY_SECONDS = 30.0


class TimeLimits(NamedTuple):
    retry_seconds: float  # what one request may lose to failures, and to the pauses after them

    @classmethod
    def from_environment(cls) -> TimeLimits:
        text = os.environ.get("JAXFEED_RETRY_SECONDS", str(_DEFAULT_RETRY_SECONDS))
        with contextlib.suppress(ValueError):
            if 0 <= float(text) <= 86400:
                return cls(float(text))
        raise InputError(
            f"JAXFEED_RETRY_SECONDS must be a number of seconds up to 86400, not {text!r}."
        )

    @property
    def stall_seconds(self) -> float:
        """A connection that is silent for this long has failed."""
        return min(max(self.retry_seconds / 2, 1.0), 30.0)
