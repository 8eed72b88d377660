"""Image files as the numbers that they hold: palette indices, wide integers and floats."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.media import images
from jaxfeed.media.errors import DecodeError
from jaxfeed.support.checks import optional

_SAMPLE_FORMAT = 339  # a TIFF tag
_SIGNED = 2
_JPEG2000_SIZES = b"\xff\x4f\xff\x51"
_STORABLE = ("bool", "uint8", "uint16", "int32", "float32")


class RawImageFile(images.ImageFile):
    """The bytes of a field of the type `Image(raw=True)`."""


class _SampleFormat(NamedTuple):
    """How a file holds its numbers."""

    dtype: np.dtype[Any]
    channels: int
    # The file's highest level, where Pillow stretches the levels over those of the dtype.
    highest: int | None = None


def _samples(image: Any, data: bytes) -> _SampleFormat:
    channels, bits = len(image.getbands()), _bits(image, data)
    is_signed = image.format == "TIFF" and _SIGNED in image.tag_v2.get(_SAMPLE_FORMAT, ())
    if image.mode == "F":
        return _SampleFormat(np.dtype(np.float32), 1)
    if image.mode in ("1", "P", "PA"):
        return _SampleFormat(np.dtype(np.uint8), channels)
    if image.format == "PNG":
        channels = images.PNG_CHANNELS[data[25]]  # Pillow makes RGBA of 16-bit grey with alpha
    width = 1 if bits <= 8 else 2 if bits <= 16 else 4
    dtype = np.dtype(f"{'i' if is_signed else 'u'}{width}")
    if image.format == "PPM":
        return _SampleFormat(dtype, channels, _ppm_highest(image))
    is_stretched = bits < 8 and image.format in ("PNG", "TIFF")
    return _SampleFormat(dtype, channels, 2**bits - 1 if is_stretched else None)


def _bits(image: Any, data: bytes) -> int:
    """Of each sample. Pillow's mode does not say, since it narrows all colours to 8."""
    if image.format == "PNG":
        return data[24]
    if image.format == "TIFF":
        return int(max(image.tag_v2.get(images.BITS_PER_SAMPLE, (1,))))
    if image.format == "JPEG2000":
        return (data[data.index(_JPEG2000_SIZES) + 42] & 0x7F) + 1
    if image.format == "PPM" and image.mode not in ("1", "F"):
        return _ppm_highest(image).bit_length()
    return 8


def _ppm_highest(image: Any) -> int:
    decoder, _, _, arguments = image.tile[0]
    if decoder == "raw":
        return 65535 if image.mode == "I" else 255
    return int(arguments[-1])


@images.decode_errors()
def probe(data: bytes) -> tuple[tuple[int, int, int], np.dtype[Any]]:
    """The shape and the dtype that `decode` will give, from the header alone."""
    samples = _samples(images.open_header(data), data)
    return (*images.probe(data, raw=True)[:2], samples.channels), samples.dtype


@images.decode_errors()
def has_raw_values(data: bytes) -> bool:
    """Whether the file holds palette indices or wide numbers, which 8-bit colours cannot give."""
    if data.startswith(b"\xff\xd8\xff"):
        return False
    image = images.open_header(data)
    return image.mode in ("P", "PA") or _samples(image, data).dtype != np.uint8


@images.decode_errors()
def decode(data: bytes, dtype: str | None = None) -> NDArray[Any]:
    """The first frame as upright `(H, W, C)`, in the file's dtype or in a wider one."""
    if jpeg := images.Jpeg.open(data):
        values = jpeg.decode()
    else:
        image = images.open_file(data)
        values = images.upright(_values(image, data), images.turn_to_make(image, data))
    if dtype is not None and not np.can_cast(values.dtype, dtype):
        raise DecodeError(f"the image holds {values.dtype}, but its field is {dtype}")
    return np.ascontiguousarray(values, dtype)


def _values(image: Any, data: bytes) -> NDArray[Any]:
    samples = _samples(image, data)
    is_narrowed = samples.channels > 1 and samples.dtype.itemsize > 1
    if is_narrowed or (image.format == "JPEG2000" and _bits(image, data) not in (8, 16)):
        return images.decode_wide(data, samples.channels)
    values = np.atleast_3d(np.array(image))
    if image.mode == "1":
        return (values.view(np.uint8) > 0).astype(np.uint8)
    if samples.highest not in (None, full := 256**samples.dtype.itemsize - 1):
        values = (values * (samples.highest / full)).round()
    # Pillow holds uint32 as int32 and int8 as uint8, bit for bit, which this cast undoes.
    return values.astype(samples.dtype, copy=False)


def encode(value: Any) -> bytes:
    """A lossless file of an array or a Pillow image."""
    pillow = optional("PIL.Image", "image")
    if isinstance(value, pillow.Image):
        if value.mode == "P":
            # Pillow would drop the upper bits of an index that lies past the end of the palette.
            value = value.copy()
            value.putpalette(bytes(value.getpalette() or ()).ljust(3 * 256, b"\0"))
        return images.encode(value)
    values = np.asarray(value)
    channels = values.shape[2] if values.ndim == 3 else 1
    if values.dtype.name not in _STORABLE or values.ndim not in (2, 3) or not values.size:
        raise ValueError(
            f"a raw image must be (H, W) or (H, W, C) of {', '.join(_STORABLE)}, not "
            f"{values.dtype} {values.shape}; cast it, or store it as an Array"
        )
    values = values.astype(values.dtype.name, copy=False)  # in this machine's byte order
    if values.dtype == np.uint8:
        return images.encode(values)
    if channels == 1:
        return images.encode(pillow.fromarray(values.reshape(values.shape[:2])))
    if values.dtype != np.uint16 or channels not in (3, 4):
        raise ValueError(f"no image file holds {values.dtype} {values.shape}; store it as an Array")
    as_bgr = values[..., [2, 1, 0, 3][:channels]]
    return bytes(optional("cv2", "image").imencode(".png", as_bgr)[1])
