"""The types that a stored field can have, for `schema=` and `Dataset.schema`."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.support import checks

__all__ = [
    "Array",
    "Audio",
    "Bytes",
    "Field",
    "Frames",
    "Image",
    "Images",
    "Json",
    "Label",
    "Text",
    "Video",
]


class Field:
    """The base of all field types.

    Example:
        >>> isinstance(numbers.schema["x"], jf.fields.Field)
        True
    """


class MediaField(Field):
    """One that stores files, and decodes them when they are read."""


class ImageListField(MediaField):
    """One that stores a list of image files, each of which can be read alone."""


@dataclass(frozen=True, init=False, repr=False)
class Array(Field):
    """Numbers, booleans or timestamps.

    Args:
        dtype: A NumPy dtype or its name, or the name of a small float such as `"bfloat16"`.
        shape: The shape of one value, with `None` for an axis that varies.
        fill: What conversion stores for a missing value or entry, so that the field still stacks
            and shards. A missing array has length 0 on the axes that vary.
        names: The names of the classes, if the entries are labels, as in a list of tags.

    Two arrays that differ only in `fill` or `names` are the same type.

    Example:
        >>> jf.fields.Array("float32", (3,), fill=np.nan)
        Array('float32', (3,), fill=nan)
    """

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    fill: Any = dataclasses.field(default=None, compare=False)
    names: list[str] | None = dataclasses.field(default=None, compare=False)

    def __init__(
        self,
        dtype: Any,
        shape: Iterable[int | None] = (),
        *,
        fill: Any = None,
        names: Iterable[str] | None = None,
    ) -> None:
        try:
            axes = tuple(None if n is None else operator.index(n) for n in shape)
        except TypeError:
            axes = (-1,)
        if any(n is not None and n < 0 for n in axes):
            raise InputError(
                f"Array shape {shape!r} must be a tuple of sizes, with None for an axis that "
                "varies, such as (None, 3)."
            )
        object.__setattr__(self, "dtype", _storable(dtype))
        object.__setattr__(self, "shape", axes)
        object.__setattr__(self, "fill", None if fill is None else _fill(fill, self.dtype))
        object.__setattr__(self, "names", None if names is None else Label(names).names)

    def __repr__(self) -> str:
        fill = "" if self.fill is None else f", fill={self.fill!s}"
        names = "" if self.names is None else f", names={self.names!r}"
        return f"Array({self.dtype.name!r}, {self.shape}{fill}{names})"


@dataclass(frozen=True)
class Text(Field):
    """A string.

    Example:
        >>> documents.schema["title"]
        Text()
    """


@dataclass(frozen=True)
class Bytes(Field):
    """Raw bytes.

    Example:
        >>> jf.convert([{"blob": b"ab"}], "data/blobs").schema
        {'blob': Bytes()}
    """


@dataclass(frozen=True, init=False)
class Label(Field):
    """A class, read as its int64 index in `names`. -1 means unlabelled.

    Args:
        names: The name of each class.

    Example:
        >>> schema = {"pet": jf.fields.Label(["cat", "dog"])}
        >>> int(jf.convert([{"pet": "dog"}], "data/pets", schema=schema)[0]["pet"])
        1
    """

    names: list[str]

    def __init__(self, names: Iterable[str]) -> None:
        listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else []
        if isinstance(names, set | frozenset) or _has_other_numbers(names):
            raise InputError(
                "Classes are numbered from 0 in the order of their names. A set has another order "
                "in each run, and a dict's numbers are not used. Pass a list, such as "
                "sorted(names), or sorted(names, key=names.get) for a dict."
            )
        if not listed or not all(isinstance(name, str) for name in listed):
            raise InputError(f"Label takes a list of class names, not {names!r}.")
        object.__setattr__(self, "names", [str(name) for name in listed])

    def __hash__(self) -> int:
        return hash(tuple(self.names))


@dataclass(frozen=True, init=False, repr=False)
class Image(MediaField):
    """An image file, stored as it is and read as upright uint8 `(H, W, C)`.

    Args:
        raw: If True, it is read as the numbers that the file holds: palette indices, 16 and
            32-bit integers or floats. Use it for masks and depth maps. All rows get the one dtype
            that holds the values of every file.

    Example:
        >>> ids = np.array([[0, 1, 15, 1000]], "uint16")
        >>> masks = jf.convert([{"m": ids}], "data/ids", schema={"m": jf.fields.Image(raw=True)})
        >>> masks[0]["m"][..., 0]
        array([[   0,    1,   15, 1000]], dtype=uint16)
    """

    raw: bool = False

    def __init__(self, *, raw: bool = False) -> None:
        object.__setattr__(self, "raw", checks.flag("raw", raw))

    def __repr__(self) -> str:
        return "Image(raw=True)" if self.raw else "Image()"


@dataclass(frozen=True)
class Audio(MediaField):
    """An audio file, stored as it is and read as float32 `(frames, channels)`, with its rate.

    Example:
        >>> row = {"audio": (np.zeros(800, "float32"), 8000)}
        >>> sounds = jf.convert([row], "data/sounds", schema={"audio": jf.fields.Audio()})
        >>> sounds[0]["audio"].shape, int(sounds[0]["audio_rate"])
        ((800, 1), 8000)
    """


@dataclass(frozen=True)
class Frames(ImageListField):
    """A sequence of image files of one size, such as the camera of an episode.

    They are stored as they are and read as uint8 `(T, H, W, C)`. A window over them reads and
    decodes only its own. Conversion takes a list of what `Image` takes, an array of frames,
    or a video file, whose frames become JPEGs of quality 95.

    Example:
        >>> clip = np.zeros((5, 8, 8, 3), "uint8")
        >>> clips = jf.convert([{"clip": clip}], "data/clips", schema={"clip": jf.fields.Frames()})
        >>> clips[0]["clip"].shape
        (5, 8, 8, 3)
    """


@dataclass(frozen=True)
class Images(ImageListField):
    """A list of image files of any sizes, which may be empty, read as a list of arrays.

    An image transform gives each its own geometry, and stacks them.

    Example:
        >>> row = {"images": [np.zeros((2, 5, 3), "uint8"), np.zeros((4, 4, 3), "uint8")]}
        >>> chats = jf.convert([row], "data/chats", schema={"images": jf.fields.Images()})
        >>> chats.map(jf.image.resize(8, "images"))[0]["images"].shape
        (2, 8, 8, 3)
    """


@dataclass(frozen=True)
class Video(MediaField):
    """A video file, stored as it is and read as upright RGB uint8 `(T, H, W, 3)`.

    Conversion takes a path or bytes. `jaxfeed.video` and `windows` decode only the frames that
    they need.

    Example:
        >>> {"video": jf.fields.Video()}  # a schema, for rows such as {"video": "walk.mp4"}
        {'video': Video()}
    """


@dataclass(frozen=True)
class Json(Field):
    """Any nesting of lists, dicts and plain values.

    Example:
        >>> jf.convert([{"a": {"b": 1}}], "data/json", schema={"a": jf.fields.Json()})[0]
        {'a': {'b': 1}}
    """


def _has_other_numbers(names: object) -> bool:
    """Whether it is a dict from names to numbers that are not their places."""
    given = names.values() if isinstance(names, Mapping) else ()
    return any(isinstance(n, numbers.Integral) and n != place for place, n in enumerate(given))


def _fill(value: Any, dtype: np.dtype[Any]) -> Any:
    """The value as a scalar of this dtype, which must hold it."""
    kinds: Any = str | np.datetime64 | np.timedelta64
    if dtype.kind not in "mM":
        kinds = numbers.Number | np.bool_ | dtype.type
    with contextlib.suppress(ValueError, TypeError, OverflowError), np.errstate(all="ignore"):
        if isinstance(value, kinds):
            cast = np.array(value, dtype)[()]
            if isinstance(value, str) or (cast != cast and value != value):
                return cast
            if dtype.kind in "mM":
                if cast == value:
                    return cast
            elif cast.item() == value or (dtype.kind == "f" and float(str(cast)) == value):
                return cast
    raise InputError(
        f"fill={value!r} is not a value of {dtype}. Give one that is, such as -1 for signed "
        'integers, np.nan for floats or "NaT" for times, or choose another dtype.'
    )


def _storable(dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, str) and dtype.startswith(("bfloat", "float8_", "float6_", "float4_")):
        import ml_dtypes

        dtype = getattr(ml_dtypes, dtype, dtype)
    try:
        found: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"{dtype!r} is not a NumPy dtype; try 'int32' or 'float32'.") from None
    small_float = found.type.__module__ == "ml_dtypes" and "float" in found.name
    # The layout of a long double differs between machines.
    if not small_float and (found.kind not in "biufcmM" or found.char in "gG"):
        raise InputError(
            f"An Array cannot hold dtype {found}. Use numbers, booleans or timestamps; "
            "for strings use Text(), Bytes() or Json()."
        )
    return found if found.isnative else found.newbyteorder("=")
