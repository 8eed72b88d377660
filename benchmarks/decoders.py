"""From a list of records to a batch, as the users of other loaders would write it."""

import io
import math
import random

import numpy as np
import soundfile
from PIL import Image

FRAMES = 80_000
END_TOKEN = 50_256


def rows(records):
    table = np.frombuffer(b"".join(records), np.uint8).reshape(-1, 785)
    return {"image": table[:, :784].reshape(-1, 28, 28), "label": table[:, 784]}


def tokens(records):
    return {
        "tokens": np.frombuffer(b"".join(records), np.uint16).reshape(-1, 2048).astype(np.int32)
    }


def segments(records):
    """Tokens, with the segments and positions that follow from the end tokens."""
    rows = tokens(records)["tokens"]
    starts = np.ones(rows.shape, bool)
    starts[:, 1:] = rows[:, :-1] == END_TOKEN
    places = np.flatnonzero(starts)
    lengths, row = np.diff(places, append=rows.size), places // rows.shape[1]
    numbers = np.arange(1, len(places) + 1) - np.searchsorted(row, row)
    positions = np.arange(rows.size, dtype=np.int32) - places.astype(np.int32).repeat(lengths)
    return {
        "tokens": rows,
        "segment_ids": numbers.astype(np.int32).repeat(lengths).reshape(rows.shape),
        "positions": positions.reshape(rows.shape),
    }


def jpeg(records):
    return {"image": np.stack(list(map(crop, records)))}


def crop(record):
    image = Image.open(io.BytesIO(record)).convert("RGB")
    while True:
        area, aspect = (
            image.width * image.height * random.uniform(0.08, 1),
            (4 / 3) ** random.uniform(-1, 1),
        )
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if width <= image.width and height <= image.height:
            break
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    pixels = np.asarray(
        image.resize((224, 224), Image.BILINEAR, (left, top, left + width, top + height))
    )
    return pixels[:, ::-1] if random.random() < 0.5 else pixels


def flac(records):
    audio = np.zeros((len(records), FRAMES, 1), np.float32)
    for row, record in zip(audio, records, strict=True):
        soundfile.read(io.BytesIO(record), out=row)
    return {"audio": audio}
