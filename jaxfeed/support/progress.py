"""Progress bars on stderr."""

from __future__ import annotations

import sys
import threading
from typing import Any

from jaxfeed.errors import printable


def progress(label: str, total: int | None, unit: str) -> Any:
    """A bar with rate and time left. Quick jobs show none, and logs get a line now and then."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # tqdm's monitor thread would outlive the bar

    # The default lock is a multiprocessing one, which leaves a semaphore behind after a kill.
    Bar.set_lock(threading.RLock())
    return Bar(
        desc=printable(label),
        total=total,
        unit=unit,
        unit_scale=True,
        file=sys.stderr,
        delay=1.0,
        mininterval=0.2 if sys.stderr.isatty() else 5.0,
    )
