"""Small image files for tests."""

import io

import numpy as np
from PIL import Image

# What a camera has done to the upright picture, for each EXIF orientation.
_STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def file_of(upright, format="PNG", orientation=1, **options):
    image = upright if isinstance(upright, Image.Image) else Image.fromarray(upright)
    if orientation != 1:
        image, options["exif"] = image.transpose(_STORED_AS[orientation]), Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, "u1")


def with_palette(ids):
    image = Image.fromarray(np.asarray(ids, "u1"))
    image.putpalette(noise(768).tobytes())
    return image
