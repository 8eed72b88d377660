"""From a list of records to a batch, as the users of other loaders would write it."""

import io
import math
import random

import numpy as np
import soundfile
from PIL import Image

FRAMES = 80_000


def rows(records):
    table = np.frombuffer(b"".join(records), np.uint8).reshape(-1, 785)
    return {"image": table[:, :784].reshape(-1, 28, 28), "label": table[:, 784]}


def tokens(records):
    return {
        "tokens": np.frombuffer(b"".join(records), np.uint16).reshape(-1, 2048).astype(np.int32)
    }


def jpeg(records):
    return {"image": np.stack(list(map(_crop, records)))}


def _crop(record):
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
