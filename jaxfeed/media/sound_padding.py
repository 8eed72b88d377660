"""Tells from samples whether a length beside them counts the frames that are not padding."""

from __future__ import annotations

from typing import Literal

import numpy as np

from jaxfeed.media.sounds import Samples

# A resampler lets a recording ring on into its padding. After so many frames, that is below this
# level.
_RINGING = {64: 0.02, 1024: 1e-5}


def padded_side(samples: Samples, length: int) -> Literal["right", "left"] | None:
    """The side on which all frames but `length` are padding, if there is one."""
    # Each runs from the recording outwards.
    right, left = samples[length:], samples[: len(samples) - length][::-1]
    for is_padding in (_is_silence, _is_one_value, _is_resampled_silence):
        if is_padding(right):
            return "right"
        if is_padding(left):
            return "left"
    return None


def _is_silence(samples: Samples) -> bool:
    return not samples.any()


def _is_one_value(samples: Samples) -> bool:
    return bool((samples == samples.flat[0]).all())


def _is_resampled_silence(samples: Samples) -> bool:
    return len(samples) > min(_RINGING) and all(
        (np.abs(samples[frames:]) < level).all() for frames, level in _RINGING.items()
    )
