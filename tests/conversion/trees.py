"""Small folders and archives of data, and what a conversion makes of them."""

import io
import json
import pathlib
import re
import tarfile
import tempfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image, PngImagePlugin

import jaxfeed as jf


def content(name):
    """A file of one record, which says where it came from."""
    suffix, buffer = name.rsplit(".", 1)[-1].lower(), io.BytesIO()
    if suffix in ("png", "jpg", "jpeg"):
        (info := PngImagePlugin.PngInfo()).add_text("origin", name)
        Image.new("L", (2, 2)).save(buffer, "PNG", pnginfo=info)
    elif suffix == "wav":
        soundfile.write(buffer, np.zeros(8), 8000, format="WAV")
    elif suffix == "parquet":
        pq.write_table(pa.table({"origin": [name]}), buffer)
    elif suffix in ("json", "jsonl"):
        return json.dumps({"origin": name}).encode()
    else:
        return (f'origin,n\n"{name}",1\n' if suffix == "csv" else name).encode()
    return buffer.getvalue()


def contents(files):
    """`files` is a text of names, or a dict of names and what they hold (None for the usual)."""
    files = dict.fromkeys(files.split()) if isinstance(files, str) else files
    filled = {name: content(name) if data is None else data for name, data in files.items()}
    return {n: data.encode() if isinstance(data, str) else data for n, data in filled.items()}


def write(root, *groups):
    for files in groups:
        for name, data in contents(files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)
    return root


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, data in contents(files).items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in contents(files).items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _origin(row, schema):
    if "image" in row:
        origin = Image.open(io.BytesIO(row["image"])).info["origin"]
    else:
        origin = row.get("origin") or row.get("text") or "sound"
    names = getattr(schema.get("label"), "names", None)
    return f"{origin}:{names[row['label']]}" if names else origin


def converted(source, **options):
    """For each split, where its records came from, as "NAME" or "NAME:CLASS"."""
    with tempfile.TemporaryDirectory() as output:
        jf.convert(source, output, workers=0, **options)
        splits = {
            folder.name: jf.load(output, folder.name, decode=False)
            for folder in pathlib.Path(output).iterdir()
        }
        return {
            split: " ".join(_origin(row, data.schema) for row in data)
            for split, data in splits.items()
        }


def advice(source, match, **options):
    """The arguments that a refusal suggests, in its order."""
    with pytest.raises(jf.InputError, match=match) as refusal:
        converted(source, **options)
    text, found = str(refusal.value), []
    for argument in re.finditer(r"\b(splits|format|format_options)=", text):
        rest = text[argument.end() :].replace("True", "true")
        found.append({argument[1]: json.JSONDecoder().raw_decode(rest)[0]})
    return found
