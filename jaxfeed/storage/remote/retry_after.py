"""Asks a busy server how long to wait. obstore does not show the headers of a refusal."""

from __future__ import annotations

import email.utils
import http.client
import time
import urllib.error
import urllib.request


def seconds_to_wait(url: str, timeout: float) -> float:
    """What the `Retry-After` of an answer to this URL says, or 0."""
    request = urllib.request.Request(url, headers={"Range": "bytes=0-0"})
    try:
        urllib.request.urlopen(request, timeout=timeout).close()
    except urllib.error.HTTPError as refusal:
        with refusal:
            text = refusal.headers.get("Retry-After", "").strip()
        if text.isdecimal():
            return float(text)
        date = email.utils.parsedate_tz(text)
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else 0.0
    except (OSError, ValueError, http.client.HTTPException):
        pass  # the next try will say what is wrong
    return 0.0
