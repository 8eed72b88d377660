"""A folder in a bucket reads as it does on a disk."""

import json

import pytest

from jaxfeed.files.stores import open_store
from tests.conversion.trees import contents, converted, write, zipped

DELTA_LOG = {f"_delta_log/{0:020}.json": json.dumps({"add": {"path": "k=1/new.parquet"}})}
METADATA = {"train/metadata.csv": "file_name,n\n../shared/0.png,1\n./1.png,2\n"}


@pytest.mark.parametrize(
    ("files", "pattern"),
    [
        ("train/a/0.png train/b/0.png test/b/0.png", ""),
        ("train.csv test.csv _temporary/0.csv", "/*.csv"),
        ("s-0.csv s-1.csv s-2.csv", "/s-{0..1}.csv"),
        (contents("k=1/old.parquet k=1/new.parquet") | DELTA_LOG, "/*/*.parquet"),
        (contents("shared/0.png train/1.png") | METADATA, ""),
        ({"train.zip": zipped("a.parquet"), "test.zip": zipped("b.parquet")}, ""),
    ],
    ids=["classes", "glob", "braces", "delta", "metadata", "zips"],
)
def test_layouts_in_a_bucket(bucket, tmp_path, files, pattern):
    for name, data in contents(files).items():
        open_store("s3://bucket/run1").write(name, b"not this one")
        open_store("s3://bucket/run[1]").write(name, data)
    expected = converted(f"{write(tmp_path, files)}{pattern}")
    assert converted(f"s3://bucket/run[1]{pattern}") == expected
