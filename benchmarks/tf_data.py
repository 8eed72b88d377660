"""Random crops of JPEGs of ImageNet's size: jaxfeed beside tf.data, which decodes only the crop."""

import functools
import importlib.util
import io
import os
import statistics
import time

import numpy as np
import simplejpeg
from PIL import Image

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import apart, in_turn, rate, ratio, spread, table

BATCH, SIDE, RECORDS, FILE_BYTES = 32, 224, 2000, 110_000
CORES = len(os.sched_getaffinity(0))
BASELINE = "tf.data, antialiased"


def imagenet_size(options):
    if importlib.util.find_spec("tensorflow") is None:
        raise data.Missing("install tensorflow-cpu.")
    photos = list(dict.fromkeys(data.photos(options.photos)))[:200]
    return data.made("imagenet-size", functools.partial(_write, photos))


def imagenet(options):
    folder = imagenet_size(options)
    settings, speeds = apart(_race, folder, options)
    size = np.mean([len(file) for file in _files(folder)])
    table(
        f"JPEGs of 500x375 and {size / 1000:.0f} KB, random resized crop, batch 32 (images/s)",
        ["Loader", "Setting", "Images/s", f"Against {BASELINE}"],
        [
            [name, settings[name], spread(found, BATCH), f"{ratio(found, speeds[BASELINE]):.2f}x"]
            for name, found in speeds.items()
        ],
    )
    table("CPU time of one image (ms)", ["Work", "Time"], apart(_profile, folder))


def _of_imagenet_size(photo):
    """The photo at 500x375 with full colour, at the quality that comes nearest to 110 KB."""
    image = Image.open(io.BytesIO(photo)).convert("RGB")
    if image.height > image.width:
        image = image.transpose(Image.Transpose.ROTATE_90)
    image, files = image.resize((500, 375), Image.Resampling.LANCZOS), []
    for quality in range(85, 101):
        image.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
        files.append(file.getvalue())
    return min(files, key=lambda file: abs(len(file) - FILE_BYTES))


def _tensorflow():
    os.environ.update(NO_GCE_CHECK="true", CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="2")
    import tensorflow

    return tensorflow


def _write(photos, folder):
    files = list(map(_of_imagenet_size, photos))
    files = [files[number % len(files)] for number in range(RECORDS)]
    rows = ({"image": file} for file in files)
    jf.convert(rows, folder / "jaxfeed", schema={"image": jf.fields.Image()}, workers=0)
    with _tensorflow().io.TFRecordWriter(str(folder / "files.tfrecord")) as writer:
        for file in files:
            writer.write(file)


def _files(folder):
    return jf.load(folder / "jaxfeed", decode=False)[:200].column("image")


def _ours(folder, **options):
    crops = jf.load(folder / "jaxfeed").random_map(jf.image.random_resized_crop(SIDE, **options))
    return iter(jf.Feed(crops, BATCH, shuffle=True, repeat=True, host=(0, 1)))


def _theirs(folder, antialias, calls):
    """The usual ImageNet input of JAX programs, less the parsing of a tf.Example."""
    tf = _tensorflow()

    def crop(file):
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(file),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(file, tf.concat([corner[:2], size[:2]], 0), channels=3)
        image = tf.cast(tf.image.resize(image, (SIDE, SIDE), antialias=antialias), tf.uint8)
        return {"image": tf.image.random_flip_left_right(image)}

    files = tf.data.TFRecordDataset(str(folder / "files.tfrecord")).repeat().shuffle(256)
    crops = files.map(crop, calls or tf.data.AUTOTUNE, deterministic=False)
    return crops.batch(BATCH, drop_remainder=True).prefetch(2).as_numpy_iterator()


def _race(folder, options):
    _tensorflow()  # once, for all forks; it starts no thread before its first operation

    def timed(start, *arguments, **more):
        def measure():
            batches = start(folder, *arguments, **more)
            images = next(batches)["image"]
            assert images.shape == (BATCH, SIDE, SIDE, 3) and images.dtype == np.uint8
            assert 60 < images.mean() < 200
            return rate(batches, options.seconds)

        return measure

    measures = {
        "jaxfeed": timed(_ours),
        "jaxfeed, as Pillow": timed(_ours, interpolation="bilinear"),
    }
    settings = {"jaxfeed": "defaults", "jaxfeed, as Pillow": 'interpolation="bilinear"'}
    for name, antialias in ((BASELINE, True), ("tf.data, not antialiased", False)):
        tried = {
            "AUTOTUNE": timed(_theirs, antialias, None),
            f"{CORES} parallel calls": timed(_theirs, antialias, CORES),
        }
        speeds = {setting: apart(measure) for setting, measure in tried.items()}
        settings[name] = max(speeds, key=speeds.get)
        measures[name] = tried[settings[name]]
    return settings, in_turn(measures, options.rounds)


def _profile(folder):
    files, rng = _files(folder), np.random.default_rng(0)
    crop = jf.image.random_resized_crop(SIDE)
    arrays = list(map(simplejpeg.decode_jpeg, files))
    work = {
        "jaxfeed's transform, from the file": lambda: [crop({"image": f}, rng) for f in files],
        "The same, from decoded pixels": lambda: [crop({"image": a}, rng) for a in arrays],
        "Decoding the whole file": lambda: [simplejpeg.decode_jpeg(f).shape for f in files],
        "Decoding it at 1/8 in grey, which is mostly Huffman codes": lambda: [
            simplejpeg.decode_jpeg(f, "GRAY", min_height=1, min_width=1) for f in files
        ],
    }

    def milliseconds(run):
        started = time.process_time()
        run()
        return (time.process_time() - started) * 1000 / len(files)

    return [
        [name, f"{statistics.median(milliseconds(run) for _ in range(3)):.2f}"]
        for name, run in work.items()
    ]
