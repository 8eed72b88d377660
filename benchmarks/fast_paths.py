"""What each fast path gains on the work that it is for, by switching it off."""

import functools
import tempfile
from unittest import mock

import pyarrow.parquet

import jaxfeed as jf
from benchmarks import data, in_place, maps, partial_reads, tf_data
from benchmarks.timing import in_turn, rate, ratio, seconds_for, table
from jaxfeed.conversion.formats import arrow_columns
from jaxfeed.datasets.core import batches
from jaxfeed.datasets.views.map import Map


def _nothing(*_):
    return None


def _cases(options):
    """The work, the name to replace, and what stands in its place."""

    def feeding(make, size):
        def measure():
            feed = jf.Feed(make(), size, shuffle=True, repeat=True, host=(0, 1))
            return rate(iter(feed), options.seconds)

        return measure

    def mixed(source):
        return feeding(lambda: jf.mix({str(number): source(number) for number in range(32)}), 32)

    def convert(path, **how):
        with tempfile.TemporaryDirectory(dir=data.WORK) as out:
            return 1 / seconds_for(lambda: jf.convert(path, out, **how))

    def write_token_lists(folder):
        lists = pyarrow.array(list(jf.load(tokens).column("tokens")))
        pyarrow.parquet.write_table(pyarrow.table({"tokens": lists}), folder / "rows.parquet")

    fashion, tokens = data.fashion_rows(), data.tokens()
    shard = data.made("examples", in_place.write_examples) / in_place.SHARD
    hours = partial_reads.recordings(options, "FLAC", 3600, 8)
    lists = data.made("token-lists", write_token_lists) / "rows.parquet"
    photos = tf_data.imagenet_size(options) / "jaxfeed"
    rows = feeding(lambda: jf.load(fashion), 256)
    mapped = feeding(lambda: jf.load(fashion).map(maps.scale), 256)
    crops = feeding(lambda: jf.load(hours).random_map(jf.audio.random_crop(seconds=2)), 8)
    return {
        "Many steps in a job": (rows, "feed.runtime.prefetch._MOST_STEPS_PER_JOB", 1),
        "Memory maps": (rows, "files.local.mapping.Mapping.create", _nothing),
        "Records of one size": (rows, "files.local.mapping.Mapping.gather_alike", _nothing),
        "Reading ahead of maps": (
            feeding(lambda: jf.load(tokens).pack(2048).map(dict), 32),
            "feed.building.reading_ahead.AheadReader.read",
            lambda *_: {},
        ),
        "Stacking under one lock": (mapped, "datasets.views.map.Map.assemble_batch", Map.assemble),
        "Seeding generators together": (
            feeding(lambda: jf.load(fashion).random_map(maps.flip), 256),
            "support.generators._FEWEST_TO_HASH_TOGETHER",
            2**30,
        ),
        "One pass over sources that are alike": (
            mixed(lambda _: jf.load(tokens).pack(2048)),
            "datasets.sources.stored.Stored.joined_with",
            _nothing,
        ),
        "Merging each source as it comes": (
            mixed(lambda number: jf.load(tokens).pack(2048, pad_id=number)),
            "datasets.core.batches.merge_arrays",
            lambda parts, count: batches.merge(list(parts)),
        ),
        "Parsing tf.Examples together": (
            feeding(lambda: jf.load(shard), 256),
            "storage.foreign.tf_example.parse_examples",
            _nothing,
        ),
        "Ending a JPEG below its crop": (
            feeding(lambda: jf.load(photos).random_map(jf.image.random_resized_crop(224)), 32),
            "media.images.decode_first_rows",
            _nothing,
        ),
        "Excerpts of FLAC": (crops, "media.flac_excerpts.FlacStream.of", _nothing),
        "Remembering open files": (crops, "datasets.views.open_files._MOST_KNOWN", 0),
        "Converting whole columns": (
            functools.partial(convert, lists, workers=0),
            "conversion.formats.arrow_columns._column",
            arrow_columns.values_of,
        ),
    }


def fast_paths(options):
    import grain  # noqa: F401 (once, and not in each timing's process)

    lines = []
    for name, (measure, target, plain) in _cases(options).items():

        def without(measure=measure, target=target, plain=plain):
            with mock.patch(f"jaxfeed.{target}", plain):
                return measure()

        found = in_turn({"with": measure, "without": without}, options.rounds)
        lines.append([name, f"{ratio(*found.values()):.2f}x"])
    table("Fast paths", ["Path", "Gain"], lines)
