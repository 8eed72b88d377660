"""The list of all input formats."""

from jaxfeed.conversion.formats import (
    arrow,
    csv,
    huggingface,
    json,
    media,
    numpy,
    parquet,
    text,
    tfds,
    tfrecord,
    webdataset,
)

FORMATS = {
    format.name: format
    for format in (
        json.JSONL,
        json.JSON,
        csv.CSV,
        csv.TSV,
        text.TEXT,
        numpy.NPY,
        numpy.NPZ,
        parquet.PARQUET,
        arrow.ARROW,
        tfrecord.TFRECORD,
        tfrecord.ARRAY_RECORD,
        webdataset.WEBDATASET,
        media.IMAGE,
        media.AUDIO,
    )
}

# Formats that are a whole folder with files of their own that describe it.
FOLDER_FORMATS = {"huggingface": huggingface.from_folder, "tfds": tfds.from_folder}
