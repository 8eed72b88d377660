"""Image and audio files, with or without classes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.formats.base import (
    Context,
    Format,
    Options,
    Piece,
)
from jaxfeed.conversion.formats.file_list import FileList, file_lists
from jaxfeed.conversion.formats.files import File
from jaxfeed.media import images, sounds
from jaxfeed.storage.labels import ClassId
from jaxfeed.support import checks

_WRAPPERS: dict[str, Any] = {"image": images.ImageFile, "audio": sounds.AudioFile}
# Media that no decoder of ours reads. They are refused by name, never passed over.
_UNREADABLE = {
    "image": frozenset("heic heif jxl dcm exr".split()),
    "audio": frozenset("m4a aac wma amr ape wv webm".split()),
    "video": frozenset("mp4 mkv avi mov".split()),
}


OPTIONS = ("file_name",)


def typed_file(suffix: str, data: bytes) -> Any:
    """The bytes, marked as the kind of media that this suffix stands for, or None."""
    if suffix in images.SUFFIXES:
        return images.ImageFile(data)
    return sounds.AudioFile(data) if suffix in sounds.SUFFIXES else None


def unreadable_kind(file: File) -> str | None:
    """ "image", "audio" or "video" for a media file that jaxfeed cannot decode."""
    return next((kind for kind, some in _UNREADABLE.items() if file.suffix in some), None)


def unreadable(name: str, kind: str) -> str:
    remedy = {"image": "PNG or JPEG", "audio": "FLAC or WAV", "video": "frames or audio"}[kind]
    return f"{name} is {kind} of a kind that jaxfeed cannot decode. Save it as {remedy} first"


def root_of_names(options: Options, context: Context) -> str | None:
    """The folder from which rows get their "file_name", if the user has asked for that."""
    return context.root if checks.flag("file_name", options.get("file_name", False)) else None


class _Media(FileList):
    def item(self, file: File) -> dict[str, Any]:
        name, labels, root = self.details
        row = {name: _WRAPPERS[name](file.read())}
        if labels:
            row["label"] = labels[file.url]
        if root is not None:
            row["file_name"] = file.url.removeprefix(f"{root}/")
        return row


def pieces(
    name: str,
    files: Sequence[File],
    options: Options,
    context: Context,
    classes: Mapping[str, str] | None = None,
) -> Sequence[Piece]:
    """`classes` gives the class of each file, by its URL."""
    classes, root = classes or _stored_classes(files, context), root_of_names(options, context)
    if not classes:
        return [_Media(some, (name, {}, root)) for some in file_lists(files, context)]
    names, known = sorted({*classes.values(), *context.classes}), context.known_classes()
    if set(known) & set(names) or "label" in context.stored:
        names = known + sorted(set(names) - set(known))
    label = fields.Label(names)
    ids = {class_name: ClassId(number, label) for number, class_name in enumerate(names)}
    return [
        _Media(some, (name, {file.url: ids[classes[file.url]] for file in some}, root))
        for some in file_lists(files, context)
    ]


def _stored_classes(files: Sequence[File], context: Context) -> dict[str, str]:
    """In an append, folders are classes if the dataset has them all as such, even a single one."""
    label = context.stored.get("label")
    names = label.type.names if label and isinstance(label.type, fields.Label) else []
    classes = {file.url: file.folder.rpartition("/")[2] for file in files} if names else {}
    return classes if set(classes.values()) <= set(names) else {}


IMAGE = Format("image", images.SUFFIXES, OPTIONS, functools.partial(pieces, "image"))
AUDIO = Format("audio", sounds.SUFFIXES, OPTIONS, functools.partial(pieces, "audio"))
