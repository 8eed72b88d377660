"""Image files to upright uint8 arrays, and back."""

from __future__ import annotations

import contextlib
import functools
import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.errors import JaxfeedError
from jaxfeed.media.errors import DecodeError
from jaxfeed.support.checks import optional

Pixels = NDArray[np.uint8]

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset("jpg jpeg jfif png bmp gif tif tiff webp avif ppm pgm pbm pnm jp2".split())
# Pillow opens more, but some of those plug-ins run outside programs on the file.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"BM", b"II*\0", b"MM\0*")
_ORIENTATION = 0x0112
# TIFF tags
BITS_PER_SAMPLE, _COMPRESSION, _PHOTOMETRIC, _SAMPLES_PER_PIXEL, _PLANAR = 258, 259, 262, 277, 284
_WHITE_IS_ZERO = 0
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by channels
PNG_CHANNELS = {0: 1, 4: 2, 2: 3, 6: 4}  # by colour type, which is byte 25 of the file


class ImageList(list[Any]):
    """The value of an `Images` field. Unlike frames, its images do not share a geometry."""


class ImageFile(bytes):
    """Bytes that an input format knows to be an image."""


@functools.cache
def _pillow() -> tuple[Any, list[str]]:
    module = optional("PIL.Image", "image")
    module.init()
    return module, [name for name in _FORMATS if name in module.OPEN]


@contextlib.contextmanager
def decode_errors() -> Iterator[None]:
    """The file is in memory, so whatever Pillow raises, an `OSError` too, is the file's fault."""
    try:
        yield
    except (DecodeError, JaxfeedError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise DecodeError(f"the image is damaged: {error}") from None


@decode_errors()
def open_file(data: bytes) -> Any:
    module, formats = _pillow()
    try:
        image = module.open(io.BytesIO(data), formats=formats)
    except module.UnidentifiedImageError:
        raise DecodeError(
            f"these {len(data):,} bytes are not an image file that Pillow can read"
        ) from None
    except module.DecompressionBombError:
        raise DecodeError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    check_size(image.height, image.width)
    return image


def open_header(data: bytes) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow warns of sizes that are within our limit
        return open_file(data)


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DecodeError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def _orientation(image: Any, data: bytes) -> int:
    # For a PNG, asking for EXIF that is not there would decode the whole image.
    if image.format == "PNG" and not _png_has_exif(data):
        return 1
    try:
        return int(image.getexif().get(_ORIENTATION, 1))
    except Exception:  # viewers ignore damaged EXIF too
        return 1


def turn_to_make(image: Any, data: bytes) -> int:
    """The EXIF orientation that is left to apply. Pillow turns a TIFF upright by itself."""
    return 1 if image.format == "TIFF" else _orientation(image, data)


def _png_has_exif(data: bytes) -> bool:
    return b"eXIf" in data or b"profile type exif" in data


def has_signature(data: bytes) -> bool:
    """Whether the bytes start as an image file does. It needs no Pillow."""
    return data.startswith(_SIGNATURES) or data[8:12] in (b"WEBP", b"avif")


def _mode(image: Any) -> str:
    if image.mode in ("L", "LA", "RGB", "RGBA"):
        return str(image.mode)
    if image.mode in ("1", "F") or image.mode.startswith("I"):
        return "L"
    return "RGBA" if image.has_transparency_data else "RGB"


@decode_errors()
def refuse_pages(data: bytes) -> None:
    """Raises for a TIFF that is a stack of pages. Smaller pages are only previews of the first."""
    if data.startswith((b"II", b"MM")) and (image := open_header(data)).is_animated:
        size = image.size
        image.seek(1)
        if image.size == size:
            raise DecodeError(
                f"it is a TIFF of {image.n_frames:,} pages, of which only the first would be read. "
                "Make an array or a record of each in a transform"
            )


def _tiff_flaw(image: Any, raw: bool) -> str:
    """What about this TIFF makes Pillow or OpenCV give other values than it holds, or ""."""
    tags = image.tag_v2
    bands, bits = tags.get(_SAMPLES_PER_PIXEL, 1), max(tags.get(BITS_PER_SAMPLE, (1,)))
    if bands > 1 and bits > 8 and tags.get(_PLANAR) == 2:
        if raw or tags.get(_COMPRESSION, 1) == 1:
            return f"whose {bits}-bit bands lie one after another, and would be mixed up"
    # Colours need no bands beyond the third.
    if bands > (read := len(image.getbands())) and (raw or read < 3):
        return f"of {bands} bands, of which only {read} would be read"
    if raw and bits <= 8 and tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        return "in which 0 is white, so that its values would be inverted"
    return ""


def probe(data: bytes, raw: bool = False) -> tuple[int, int, int]:
    """The shape that `decode` will give, from the header. It refuses what would be misread."""
    image = open_header(data)
    if image.format == "TIFF" and (flaw := _tiff_flaw(image, raw)):
        raise DecodeError(
            f"it is a TIFF {flaw}. Read it into an array in a transform, as with tifffile"
        )
    sideways = turn_to_make(image, data) in (5, 6, 7, 8)
    if sideways and (jpeg := Jpeg.open(data)):  # it goes by EXIF alone, and Pillow also by XMP
        return *jpeg.size, jpeg.channels
    height, width = image.size if sideways else image.size[::-1]
    return height, width, len(_mode(image))


def decode(data: bytes) -> Pixels:
    """The first frame, upright, with 1 (grey), 2, 3 (RGB) or 4 channels."""
    if jpeg := Jpeg.open(data):
        return np.ascontiguousarray(jpeg.decode())
    return _decode_slowly(data)


def decode_as(data: bytes, dtype: Any, channels: int | None) -> Any:
    """An image as TFDS gives it: never turned, and with so many channels.

    TFDS keeps depth maps in 16-bit PNGs, and floats in RGBA ones.
    """
    if dtype == np.uint16:
        return _decode_16_bits(data)
    if dtype == np.float32:
        return _decode_slowly(data, turns=False).view(np.float32)
    jpeg = Jpeg.open(data)
    if jpeg and not jpeg.is_turned and channels in (None, jpeg.channels):
        return jpeg.decode()
    return _decode_slowly(data, turns=False, mode=_MODES.get(channels or 0))


def unturned(data: bytes, channels: int | None) -> bytes:
    """A file for which `decode` gives what `decode_as` does. Nearly always that is this one."""
    if jpeg := Jpeg.open(data):
        own_channels, has_turn = jpeg.channels, jpeg.is_turned
    elif data.startswith(b"\x89PNG") and len(data) > 25 and data[25] in PNG_CHANNELS:
        own_channels = PNG_CHANNELS[data[25]]
        has_turn = _png_has_exif(data) and _orientation(open_file(data), data) != 1
    else:
        image = open_file(data)
        own_channels, has_turn = len(_mode(image)), _orientation(image, data) != 1
    if channels in (None, own_channels) and not has_turn:
        return data
    return encode(decode_as(data, np.uint8, channels))


@decode_errors()
def in_mode(data: bytes, mode: str) -> bytes:
    """The file itself if it has this mode of Pillow's, or else a lossless one that has."""
    image = open_file(data)
    if image.mode == mode:
        return data
    return encode(optional("PIL.ImageOps", "image").exif_transpose(image).convert(mode))


@decode_errors()
def _decode_16_bits(data: bytes) -> Any:
    image = open_file(data)
    if len(image.getbands()) == 1:
        return np.atleast_3d(np.array(image, np.uint16))
    return np.ascontiguousarray(decode_wide(data, len(image.getbands())), np.uint16)


def decode_wide(data: bytes, channels: int) -> NDArray[Any]:
    """Through OpenCV, since Pillow would keep only the upper 8 bits of each colour."""
    cv2 = optional("cv2", "image")
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise DecodeError("the image is damaged, or of a kind that OpenCV cannot read")
    order = {1: [0], 2: [0, 3], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[channels]
    return np.atleast_3d(pixels)[..., order]


@decode_errors()
def _decode_slowly(data: bytes, turns: bool = True, mode: str | None = None) -> Pixels:
    image = open_file(data)
    image.load()
    if image.mode.startswith("I"):  # converting would clip 16 bits instead of scaling them
        pixels = (np.clip(np.asarray(image), 0, 65535) >> 8).astype(np.uint8)
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        pixels = np.clip(values * (255 if values.max() <= 1 else 1), 0, 255).round().astype("u1")
    else:
        pixels = np.array(image if image.mode == _mode(image) else image.convert(_mode(image)))
    if mode not in (None, _mode(image)):
        pixels = np.array(_pillow()[0].fromarray(pixels).convert(mode))
    turn = turn_to_make(image, data) if turns else 1
    return np.ascontiguousarray(upright(np.atleast_3d(pixels), turn))


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels


def encode(value: Any) -> bytes:
    """A lossless file for a uint8 array or a Pillow image."""
    module, _ = _pillow()
    if not isinstance(value, module.Image):
        pixels = np.asarray(value)
        if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3) or not pixels.size:
            raise ValueError(
                f"an image array must be uint8 (H, W) or (H, W, C), not {pixels.dtype} "
                f"{pixels.shape}; store other arrays as an Array"
            )
        if np.atleast_3d(pixels).shape[2] > 4:
            raise ValueError(f"an image has at most 4 channels, last; this is {pixels.shape}")
        value = module.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    out = io.BytesIO()
    if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        value.save(out, "PNG", compress_level=1, exif=value.getexif() or None)
    else:
        value.load()  # which turns a TIFF upright
        if value.getexif().get(_ORIENTATION, 1) != 1:  # the new file has no EXIF
            value = optional("PIL.ImageOps", "image").exif_transpose(value)
        value.save(out, "TIFF", compression="tiff_adobe_deflate")
    return out.getvalue()


class Jpeg:
    """A plain JPEG, which libjpeg-turbo decodes without the GIL, and faster at a smaller scale."""

    def __init__(self, data: bytes, height: int, width: int, grey: bool) -> None:
        check_size(height, width)
        self._data, self._stored, self._grey = data, (height, width), grey
        header_end, self._height_at = _read_jpeg_header(data)
        has_exif = data.find(b"Exif\0\0", 0, header_end) >= 0
        self._turn = _orientation(open_file(data), data) if has_exif else 1
        self.size = (width, height) if self._turn in (5, 6, 7, 8) else (height, width)
        self.channels, self.is_turned = 1 if grey else 3, self._turn != 1

    @classmethod
    def open(cls, data: bytes) -> Jpeg | None:
        if not data.startswith(b"\xff\xd8\xff"):
            return None
        simplejpeg = optional("simplejpeg", "image")
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        except (ValueError, KeyError):
            return None
        return cls(data, height, width, colours == "Gray") if colours in ("Gray", "YCbCr") else None

    def decode(self, shrink: int = 1) -> Pixels:
        """Upright pixels, `shrink` (1, 2, 4 or 8) times smaller if that can be done."""
        height, width = (-(-side // shrink) for side in self._stored) if shrink > 1 else (0, 0)
        try:
            pixels = optional("simplejpeg", "image").decode_jpeg(
                self._data, "GRAY" if self._grey else "RGB", min_height=height, min_width=width
            )
        except ValueError:  # Pillow tells harmless flaws from real damage
            return _decode_slowly(self._data)
        return upright(pixels, self._turn)

    def overhang(self, shrink: int) -> tuple[int, int]:
        """How far the pixels of `decode(shrink)` start above and left of the upright image.

        The last stored row and column may stand for fewer than `shrink`, and a turn can put them
        first.
        """
        above = -self.size[0] % shrink if self._turn in (3, 4, 7, 8) else 0
        left = -self.size[1] % shrink if self._turn in (2, 3, 6, 7) else 0
        return above, left

    def decode_top(self, rows: int) -> Pixels:
        """At least the first `rows` of `decode()`. The rest is skipped where that can be done."""
        if self.is_turned or self._height_at is None:
            return self.decode()
        top = decode_first_rows(self._data, self._height_at, (*self._stored, self.channels), rows)
        return self.decode() if top is None else top


_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_START_OF_SCAN, _RESTART_INTERVAL, _PADDING = 0xDA, 0xDD, 0xFF
_WITHOUT_A_LENGTH = frozenset({0x00, 0x01, *range(0xD0, 0xDA), _PADDING})
_MOST_SEGMENTS = 256
_ROWS_OF_CONTEXT = 4  # colours are interpolated from the rows below
_LEAST_ROWS_SAVED = 8


def _read_jpeg_header(data: bytes) -> tuple[int, int | None]:
    """Where it ends, and where the height is if the file is one plain pass from top to bottom.

    An unusual header counts as the whole file.
    """
    at, frame_at, has_restarts = 2, None, False
    for _ in range(_MOST_SEGMENTS):
        if at + 10 > len(data) or data[at] != 0xFF or data[at + 1] in _WITHOUT_A_LENGTH:
            break
        marker = data[at + 1]
        if marker == _START_OF_SCAN:
            if frame_at is None or has_restarts:
                return at, None
            has_every_channel = data[at + 4] == data[frame_at + 9]
            return at, frame_at + 5 if has_every_channel else None
        if marker in _SEQUENTIAL_FRAMES:
            frame_at = at
        if marker == _RESTART_INTERVAL and data[at + 4 : at + 6] != b"\0\0":
            has_restarts = True
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return len(data), None


def decode_first_rows(
    data: bytes, height_at: int, shape: tuple[int, int, int], rows: int
) -> Pixels | None:
    """The first rows of an image of this shape. None if the whole file has to be decoded.

    The decoder is told that the image ends there. It then complains of the bytes that are left,
    but only after the last row. At any earlier flaw it stops with another message.
    """
    height = rows + _ROWS_OF_CONTEXT
    if height + _LEAST_ROWS_SAVED > shape[0]:
        return None
    shorter = bytearray(data)
    shorter[height_at : height_at + 2] = height.to_bytes(2)
    pixels = np.empty((height, *shape[1:]), np.uint8)
    colours = "GRAY" if shape[2] == 1 else "RGB"
    try:
        optional("simplejpeg", "image").decode_jpeg(shorter, colours, buffer=pixels)
    except ValueError as error:
        if not str(error).endswith("extraneous bytes before marker 0xd9"):
            return None
    return pixels[:rows]
