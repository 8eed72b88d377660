"""What Hugging Face's features say about Arrow columns, beyond their Arrow types."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxfeed import fields
from jaxfeed.conversion.reading.base import Context
from jaxfeed.conversion.typing.declared import read_named
from jaxfeed.errors import InputError
from jaxfeed.media import images, sounds
from jaxfeed.media.errors import DecodeError
from jaxfeed.media.videos import VideoFile
from jaxfeed.schema.columns import Column, Columns
from jaxfeed.schema.marks import JsonObject, JsonValue

_MEDIA = ("Image", "Audio", "Video")
# Stored as a file's bytes and its path, or as the path alone.
_OTHER_FILES = ("Pdf", "Nifti", "Mesh", "BioSequence", "BioStructure")


class Feature(NamedTuple):
    """A column's feature, with what is needed to read its values."""

    spec: Any  # as in Hugging Face's JSON, or None
    folder: str  # where relative paths start
    known: Column | None  # what the schema declares, or an append has stored
    has_transform: bool

    @classmethod
    def of_rows(cls, context: Context, folder: str) -> Feature:
        """The feature of whole rows, so far without a `spec`."""
        known: Columns = context.stored | context.declared
        return cls(None, folder, Column(known), context.has_transform)

    def for_schema(self, schema: Any) -> Feature:
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        return self._replace(spec=stored.get("info", {}).get("features"))

    @property
    def kind(self) -> str | None:
        kind = self.spec.get("_type") if isinstance(self.spec, dict) else None
        return kind if isinstance(kind, str) else None

    @property
    def class_names(self) -> list[str] | None:
        return (self.spec.get("names") or None) if self.kind == "ClassLabel" else None

    @property
    def decodes(self) -> bool:
        """Whether `decode` must see each value."""
        if self.kind == "Json":
            is_text = self.known is not None and isinstance(self.known.type, fields.Text)
            return bool(self.spec.get("decode", True)) and not is_text
        return self.kind in _MEDIA or self.kind in _OTHER_FILES

    def field(self, name: str) -> Feature:
        """Of a struct. Before version 4, a `Sequence` of a dict was a dict of lists."""
        if self.kind == "Sequence":
            inner = self.item().field(name)
            return inner._replace(spec=[inner.spec])
        known = self.known.type if self.known and isinstance(self.known.type, dict) else {}
        spec = self.spec.get(name) if isinstance(self.spec, dict) and not self.kind else None
        return self._replace(spec=spec, known=known.get(name))

    def item(self) -> Feature:
        """Of a list."""
        if isinstance(self.spec, list) and self.spec:
            return self._replace(spec=self.spec[0], known=None)
        return self._replace(spec=self.spec.get("feature") if self.kind else None, known=None)

    def decode(self, value: Any) -> Any:
        if value is None:
            return None
        if self.kind == "Json":
            return self._json(json.loads(value))
        if self.kind in _OTHER_FILES:
            return value | {"bytes": self._content(value)} if isinstance(value, dict) else value
        data = self._content(value) if isinstance(value, dict) else value
        if not isinstance(data, bytes):
            return data
        if self.kind == "Video":
            return VideoFile(data)
        with contextlib.suppress(DecodeError):  # a bad file is named later, with its row
            data = self._as_asked(data)
        return images.ImageFile(data) if self.kind == "Image" else sounds.AudioFile(data)

    def _json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return JsonObject(value)
        return value if value is None or self.has_transform else JsonValue(value)

    def _as_asked(self, data: bytes) -> bytes:
        """The library changes a file as it decodes it. Here that is done once, before storing."""
        spec = self.spec if self.spec.get("decode", True) else {}
        if spec.get("mode"):
            return images.in_mode(data, spec["mode"])
        if spec.get("sampling_rate") or spec.get("num_channels"):
            return sounds.conformed(data, spec.get("sampling_rate"), spec.get("num_channels"))
        return data

    def _content(self, value: Mapping[str, Any]) -> bytes | None:
        if value.get("bytes") is not None or value.get("path") is None:
            return value.get("bytes")
        try:
            return read_named(value["path"], self.folder)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"A row in {self.folder or 'the dataset'} names a file instead of holding it, "
                f"and {error}."
            ) from None
