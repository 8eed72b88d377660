"""Files as people save them give the result of a clean one, or a message with the cause."""

import bz2
import gzip
import json
import lzma
import shutil

import numpy as np
import pyarrow
import pytest
from PIL import Image

import jaxfeed as jf
from tests.helpers import flip

ROWS = [{"name": "Zoë", "count": 3, "price": 1.5}, {"name": "a b", "count": 10, "price": 22.25}]
CLEAN = {
    "rows.jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "rows.json": json.dumps(ROWS, ensure_ascii=False, indent=1),
    "rows.csv": "name,count,price\nZoë,3,1.5\na b,10,22.25\n",
    "rows.tsv": "name\tcount\tprice\nZoë\t3\t1.5\na b\t10\t22.25\n",
    "rows.txt": " Zoë\x0c\u2028 \n\n\ta b\n",
}
SAVED = {
    "": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.removesuffix("\n").encode(),
    ".gz": lambda text: gzip.compress(text.encode()),
    ".bz2": lambda text: bz2.compress(text.encode()),
    ".xz": lambda text: lzma.compress(text.encode()),
    ".zst": lambda text: pyarrow.compress(text.encode(), "zstd", asbytes=True),
}


@pytest.fixture
def read(store, tmp_path):
    def convert(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(store(tmp_path / name, format_options=options))

    return convert


@pytest.mark.parametrize("name", CLEAN)
def test_encodings_line_ends_compression_and_upper_case(read, name):
    lines = [{"text": line} for line in CLEAN[name].split("\n")[:-1]]
    for how, save in SAVED.items():
        saved_as = (name + how * how.startswith(".")).upper()
        assert read(saved_as, save(CLEAN[name])) == (lines if name == "rows.txt" else ROWS), how


@pytest.mark.parametrize(
    "text",
    [
        "name;count;price\nZoë;3;1,5\na b;10;22,25\n",
        "name|count|price\nZoë|3|1.5\na b|10|22.25\n",
        "sep=;\nname;count;price\nZoë;3;1.5\na b;10;22.25\n",
        "Price list\n\nname,count,price\nZoë,3,1.5\n\n,,\na b,10,22.25\n\n",
        "name,count,price,,\nZoë,3,1.5,,\na b,10,22.25,,\n",
        "name, count, price\nZoë, 3, 1.5\na b, 10, 22.25\n",
        '"name","count","price"\n"Zoë","3","1.5"\n"a b","10","22.25"\n',
    ],
)
def test_tables_as_spreadsheets_save_them(read, text):
    assert read("rows.csv", text) == ROWS


def test_spaces_after_delimiters_go_only_if_they_are_everywhere(read):
    assert read("a.csv", 'a, b\n1,"x,y"\n2, "z"\n') == [{"a": 1, "b": "x,y"}, {"a": 2, "b": "z"}]
    for header in ("a,b", '"a","b"'):
        assert read("a.csv", f"{header}\n1, x\n") == [{"a": 1, "b": " x"}]


def test_a_column_is_numeric_only_if_every_cell_is_a_plain_number(read, caplog):
    rows = read("rows.csv", "zip,note,size\n" + "10115,1,1\n" * 9000 + "01067,NA,\n")
    assert rows[0] == {"zip": "10115", "note": "1", "size": 1}
    assert rows[-1] == {"zip": "01067", "note": "NA", "size": None}
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "content", "words", "remedy"),
    [
        ("a.csv", 'x,y\n"1,234",1\n', "decimal comma", {"decimal": ","}),
        ("a.csv", "2019,2020\n1,2\n", "header or a record", {"header": False}),
        ("a.csv", "x,y\nZoë,1\n".encode("cp1252"), "line 2.*not UTF-8", {"encoding": "cp1252"}),
        ("a.json", '{"data": [{"x": 1}]}', "under 'data'", {"key": "data"}),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, name, content, words, remedy):
    with pytest.raises(jf.InputError, match=f"{words}.*{next(iter(remedy))}"):
        read(name, content)
    assert read(name, content, **remedy)


def test_a_short_row_is_named(read):
    with pytest.raises(jf.InputError, match="line 4: the row has 1 cells"):
        read("rows.csv", "a,b\n1,2\n3,4\n5\n")


def test_files_cut_short_are_refused(read, shared):
    paths = ["csv/tables/digits.csv.gz", "numpy/fashion.npz", "numpy/fashion_images.npy"]
    paths += ["parquet/apache/nulls.snappy.parquet", "tfrecord/sequence_example.tfrecord"]
    paths += ["webdataset/clothing-000000.tar", "hf_disk/seed_tasks/data-00000-of-00001.arrow"]
    for path in (shared / path for path in paths):
        content = path.read_bytes()
        with pytest.raises(jf.InputError, match=path.name):
            read(path.name, content[: len(content) // 2 + 1])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_is_read_in_parts_and_its_damage_is_found(store, tmp_path, save):
    values = np.random.default_rng(0).random((3000, 40))
    save(path := tmp_path / "rows.npz", x=values, y=np.asfortranarray(values))
    for keys in (["x"], ["x", "y"]):
        data = store(path, shard_size="20KB", format_options={"keys": keys})
        assert all(np.array_equal(data.column(key), values) for key in keys)
    flip(path, 500_000)
    with pytest.raises(jf.InputError, match="rows.npz is damaged"):
        store(path, format_options={"keys": ["x"]})


def test_files_come_in_natural_order_and_strays_are_left_out(store, tmp_path):
    for number in (10, 2, 1):
        (tmp_path / f"part-{number}.jsonl").write_text(f'{{"n": {number}}}')
    for stray in (".DS_Store", "._part-1.jsonl", "README.md", "_SUCCESS", "Thumbs.db"):
        (tmp_path / stray).write_bytes(b"\0\1")
    assert store(tmp_path).column("n").tolist() == [1, 2, 10]
    assert store(tmp_path / "*.jsonl").column("n").tolist() == [1, 2, 10]


def save_images(folder, *names):
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((2, 2), shade, "u1")).save(folder / name, "PNG")


def test_labels_agree_across_splits(tmp_path):
    save_images(tmp_path / "in", "train/ant/1.png", "train/bee/1.PNG", "test/bee/1.png")
    jf.convert(tmp_path / "in", tmp_path / "out")
    shutil.copytree(tmp_path / "in/test", tmp_path / "later")
    save_images(tmp_path / "later", "aphid/1.png")
    later = jf.convert(tmp_path / "later", tmp_path / "out", split="extra")
    assert jf.load(tmp_path / "out", "test").column("label").tolist() == [1]
    assert later.column("label").tolist() == [2, 1]
    assert later.schema["label"].names == ["ant", "bee", "aphid"]


METADATA = {
    "csv": "file_name,caption\nmore\\b.png,second\na.png,first\n",
    "jsonl": '{"file": "more/b.png", "caption": "second"}\n\n{"file": "a.png", "caption": "first"}',
}


@pytest.mark.parametrize("kind", METADATA)
def test_a_metadata_file_beside_the_media(store, tmp_path, kind):
    save_images(tmp_path, "a.png", "more/b.png")
    (tmp_path / f"metadata.{kind}").write_text(METADATA[kind])
    assert [(row["caption"], row["image"].max()) for row in store(tmp_path)] == [
        ("second", 1),
        ("first", 0),
    ]
