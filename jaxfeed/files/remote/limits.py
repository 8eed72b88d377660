"""How long a failing or silent store is waited for."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from jaxfeed.errors import InputError

_DEFAULT_RETRY_SECONDS = 180.0
# An address that has never answered is more likely misspelt than down.
_FIRST_CONTACT_SECONDS = 30.0


class TimeLimits(NamedTuple):
    retry_seconds: float  # what one request may lose to failures, and to the pauses after them
    first_contact_seconds: float  # the same, until the endpoint has answered at all

    @classmethod
    def from_environment(cls) -> TimeLimits:
        text = os.environ.get("JAXFEED_RETRY_SECONDS")
        if text is None:
            return cls(_DEFAULT_RETRY_SECONDS, _FIRST_CONTACT_SECONDS)
        with contextlib.suppress(ValueError):
            if 0 <= float(text) <= 86400:
                return cls(float(text), float(text))
        raise InputError(
            f"JAXFEED_RETRY_SECONDS must be a number of seconds up to 86400, not {text!r}."
        )

    @property
    def stall_seconds(self) -> float:
        """A connection that is silent for this long has failed."""
        return min(max(self.first_contact_seconds / 2, 1.0), 30.0)
