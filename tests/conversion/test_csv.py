"""No row or cell of a table is lost, joined or invented, wherever its blocks and pieces end."""

import csv
import io
import json
import math
import pathlib
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.conversion.formats.csv import parser
from jaxfeed.conversion.formats.csv import values as csv_numbers
from jaxfeed.conversion.formats.csv.parser import Layout, Position, read_cells
from jaxfeed.conversion.reading import lines
from jaxfeed.conversion.reading.files import File
from tests.conversion.advice import refused
from tests.helpers import assert_same


@pytest.fixture
def read(store, tmp_path):
    def convert(content, name="rows.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(store(tmp_path / name, **options))

    return convert


@settings(max_examples=300)
@given(st.text('aé",\n ', max_size=24), st.integers(1, 9), st.booleans(), st.booleans())
def test_rows_and_wrong_quotes_are_those_of_pythons_strict_reader(
    tmp_path_factory, text, block_bytes, spaced, crlf
):
    text = text.replace("\n", "\r\n") if crlf else text
    reader = csv.reader(io.StringIO(text, newline=""), strict=True, skipinitialspace=spaced)
    expected, line, fault = {}, 1, None
    try:
        for cells in reader:
            expected[line], line = cells, reader.line_num + 1
    except csv.Error:
        fault = line
    path = tmp_path_factory.getbasetemp() / "random.csv"
    path.write_bytes(text.encode())
    source = lines.TextFile.of(File(str(path), path.stat().st_size, ""), {})
    layout, found, faults = Layout(",", True, spaced, Position(0, 1), ["x", "y"]), {}, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        patch.setattr(parser, "_BYTES_PER_COLUMN", 0)
        for rows in parser.read_rows(source, layout, layout.start, None, int):
            faults += rows.lines[rows.miswritten].tolist()
            if fault is None:
                cells = read_cells(rows, layout, "")
                values = zip(*(column.to_pylist() for column in cells.columns), strict=True)
                found |= {
                    n: [c or "" for c in row] for n, row in zip(cells.lines, values, strict=True)
                }
    assert faults[:1] == ([] if fault is None else [fault])
    if fault is None:
        assert found == {
            line: cells[:2]
            for line, cells in expected.items()
            if len(cells) >= 2 and not any(cells[2:]) and "".join(cells).strip()
        }


NUMBER_PARTS = ["-", "+", "0", "1", "9", ".", ",", "e", "E", "199", "nan", "Inf", "9" * 15]


@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from(NUMBER_PARTS), max_size=5).map("".join), min_size=1))
def test_the_quick_test_of_cells_agrees_with_the_rule(cells):
    import pyarrow as pa

    column = pa.array(cells, pa.large_string())
    for notations in csv_numbers._USUAL:
        for cell, unusual in zip(cells, csv_numbers._is_unusual(column, notations), strict=True):
            assert unusual or not cell or csv_numbers.notations_of(cell) >= notations


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1 NaN -inf +Infinity", [1.0, math.nan, -math.inf, math.inf]),
        ('0.1 "" 1e-400 -0', [0.1, None, 0.0, -0.0]),
        ("9223372036854775807 -9223372036854775808", [2**63 - 1, -(2**63)]),
        ("Nan Infinity", None),
        ("1 1e999", None),
        ("0.5 9007199254740993", None),
        ("nan 9007199254740993", None),
        ("1 1.", None),
    ],
)
def test_which_columns_are_numbers(read, cells, expected):
    rows = read("n,x\n" + "".join(f"1,{cell}\n" for cell in cells.split()))
    assert_same([row["x"] for row in rows], expected or cells.split())


@pytest.mark.parametrize(
    ("late", "kinds"),
    [
        ("3,2.5,b", ("int64", "float64")),
        ("3.5,,b", ("float64", "float64")),
        ("3,1e999,b", ("int64", "text")),
        ("03,9007199254740993,b", ("text", "text")),
    ],
)
def test_a_late_cell_counts_as_much_as_an_early_one(read, monkeypatch, late, kinds):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 64)
    monkeypatch.setattr(parser, "_BYTES_PER_COLUMN", 0)
    rows = read("n,x,text\n" + "1,0.5,a\n" * 60 + late + "\n" + "1,0.5,a\n" * 20)
    assert len(rows) == 81
    assert tuple(str(getattr(rows[0][name], "dtype", "text")) for name in "nx") == kinds


def test_numbers_with_marks_between_thousands_stay_text(read):
    assert read("n;x\n1;1.222,25\n2;1 000\n")[0]["x"] == "1.222,25"


def test_a_transform_gets_pythons_own_values(read):
    rows = read("a,b,c\n1,0.5,x\n2,,\n", transform=lambda row: {"row": json.dumps(row)})
    assert [row["row"] for row in rows] == [
        '{"a": 1, "b": 0.5, "c": "x"}',
        '{"a": 2, "b": null, "c": null}',
    ]


@pytest.mark.parametrize("delimiter", ",§")
def test_bad_rows_are_named_by_line_in_every_piece(tmp_path, delimiter):
    good = "".join(f'{n},"two\nlines, {n}"\n' for n in range(40)).encode()
    bad = [b"1\n", b'2,"x"y\n', b"3,\xff\n", b"n,text\n", b"4,x,y\n"]
    content = b"\xef\xbb\xbfn,text\n" + b"".join(good + row for row in bad)
    (path := tmp_path / "rows.csv").write_bytes(content.replace(b",", delimiter.encode()))
    options = {"format_options": {"delimiter": delimiter}, "on_error": "skip", "workers": 0}
    data = jf.convert(path, tmp_path / "out", shard_size=100, shard_records=10**6, **options)
    assert data.column("text").tolist() == [f"two\nlines{delimiter} {n}" for n in range(40)] * 5
    (report,) = pathlib.Path(str(data)).glob("*skipped.jsonl")
    places = [json.loads(line)["where"] for line in report.read_text().splitlines()]
    assert places == [f"{path}, line {1 + 81 * n}" for n in range(1, 6)]


def test_quotes_that_could_join_lines_of_a_tsv(read):
    text = 'clip\tsentence\na\t"Wait for me\nb\tplain\nc\tand so it ends"\n'
    plain, quoted = refused(lambda: read(text, "a.tsv"), "lines 2 to 4 are one row if quoted")
    assert [row["sentence"][:2] for row in read(text, "a.tsv", **plain)] == ['"W', "pl", "an"]
    assert len(read(text, "a.tsv", **quoted)) == 1
    assert read('a\tb\n1\t"two\nlines"\n', "a.tsv") == [{"a": 1, "b": "two\nlines"}]
    assert read('a\tb\n1\t"Hi" he said\n', "a.tsv") == [{"a": 1, "b": '"Hi" he said'}]


def test_a_tsv_with_both_quoted_cells_and_bare_quotes(read):
    text = 'n\tsentence\n1\t"Hello"\n2\tshe said "no" twice\n'
    plain, quoted = refused(lambda: read(text, "a.tsv"), "not quoted")
    assert read(text, "a.tsv", **plain)[0]["sentence"] == '"Hello"'
    assert read(text, "a.tsv", **quoted)[0]["sentence"] == "Hello"


def test_stray_quotes_in_a_csv(read, caplog):
    joining = 'n,text\n1,"Wait\n2,plain\n3,ends"\n'
    assert len(read(joining)) == 1
    assert len(read(joining, format_options={"quoting": False})) == 3 and not caplog.text
    for text in ('n,text\n1,"never closed\n2,b\n', 'n,text\n1,"a"b\n2,b\n'):
        (plain,) = refused(lambda text=text: read(text), "line 2: the quotes are wrong")
        assert [row["n"] for row in read(text, **plain)] == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "keep,a note\njunk,another\nkeep,a third\n",
        "LJ001-0001,first words\nLJ001-0002,more\nLJ002-0013,last\n",
        "cat.jpg,a cat\ndog.JPG,a dog\nemu.jpg,an emu\n",
        "NA,1\n2,2\n3,3\n",
        "a,1\nb,2\nc,unknown\n",
    ],
)
def test_a_first_line_that_looks_like_the_others(read, text):
    header, record = refused(lambda: read(text), "line 1 could be a header or a record")
    assert (len(read(text, **header)), len(read(text, **record))) == (2, 3)


def test_headers_that_need_no_question(read, caplog):
    assert len(read("kind,n\nkind,1\nkind,2\n")) == 2
    assert len(read("word,meaning\n" + "".join(f"w{n},m\n" for n in range(30)) + "word,m\n")) == 31
    assert len(read("nan,0.5\n1.5,nan\n2,1\n")) == 3
    sentences = "This is the first of two sentences\nAnd here is the other\n"
    assert len(read(sentences)) == 1
    assert len(read(sentences, format_options={"header": False})) == 2 and not caplog.text


def test_a_header_that_comes_again(read):
    text = "n,name\n1,a\n\ufeffn,name\n2,b\n"
    (as_record,) = refused(lambda: read(text), "line 3: the row repeats the header")
    assert len(read(text, **as_record)) == 3
    assert read(text, on_error="skip") == [{"n": 1, "name": "a"}, {"n": 2, "name": "b"}]


def test_other_advice_on_headers(read):
    skip, _, _ = refused(lambda: read("Title\nx,y\na,b\nc,d\n"), "If it is a title")
    assert read("Title\nx,y\na,b\nc,d\n", **skip)[0] == {"x": "a", "y": "b"}
    with pytest.raises(jf.InputError, match='"skip_rows": 1, "header"'):
        read("x,x\n1,2\n")
    options = {"skip_rows": 1, "header": ["x", "y"]}
    assert read("x,x\n1,2\n", format_options=options) == [{"x": 1, "y": 2}]
    latin = "größe,n\n1,2\n".encode("cp1252")
    assert read(latin, **refused(lambda: read(latin), "line 1.*not UTF-8")[0])[0]["größe"] == 1


def test_empty_rows_between_others_are_left_out(read, caplog):
    assert len(read("a,b\n1,2\n,\n,\n")) == 1 and not caplog.messages
    assert len(read("a,b\n1,2\n,\n3,4\n")) == 2 and not caplog.text


def test_too_many_columns_are_refused_unless_a_transform_joins_them(read):
    text = ",".join(f"c{n}" for n in range(4100)) + "\n" + ",".join(["7"] * 4100) + "\n"
    with pytest.raises(jf.InputError, match="4,100 columns.*in a transform"):
        read(text)
    (row,) = read(text, transform=lambda row: {"all": list(row.values())})
    assert_same(row["all"], np.full(4100, 7))


def test_a_long_cell_of_short_lines_takes_a_small_multiple_of_its_size(read):
    cell = "ab\n" * 1_000_000
    tracemalloc.start()
    try:
        assert read(f'n,text\n1,"{cell}"\n2,b\n')[0]["text"] == cell
        assert tracemalloc.get_traced_memory()[1] < 16 * len(cell)
    finally:
        tracemalloc.stop()


def test_a_cr_is_text_in_a_file_whose_lines_end_in_lf(read):
    first = "x" * 30_000 + "\r" + "y" * 1_100_000
    rows = read(first + "\n" + "line\n" * 1000, "a.txt")
    assert len(rows) == 1001 and rows[0]["text"] == first


def test_the_given_encoding_wins_over_a_mark(read):
    latin = {"format_options": {"encoding": "latin-1"}}
    assert read("ÿþab\n".encode("latin-1"), "a.txt", **latin) == [{"text": "ÿþab"}]
    (advice,) = refused(lambda: read("ÿþabc".encode("cp1252"), "a.txt"), "not utf-16 text")
    assert read("ÿþabc".encode("cp1252"), "a.txt", **advice) == [{"text": "ÿþabc"}]


def test_words_for_a_missing_value(read):
    text = "town,beds\nAsh,12\nNA,NA\nOak,?\n"
    named = read(text, format_options={"missing": ["NA", "?"]})
    assert [list(row.values()) for row in named] == [["Ash", 12], [None, None], ["Oak", None]]
    declared = read(text.replace("?", "N/A"), schema={"beds": jf.fields.Array("float32", fill=-1)})
    assert [list(row.values()) for row in declared] == [["Ash", 12], ["NA", -1], ["Oak", -1]]


def test_a_long_cell_leaves_the_csv_module_as_it_is(read):
    limit = csv.field_size_limit()
    assert len(read(f'n,text\n1,"{"x" * 2 * limit}"\n')[0]["text"]) == 2 * limit
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    "how", [{}, {"split": "test"}, {"splits": {"test": "te*", "train": "tr*"}}]
)
def test_held_out_columns_are_read_as_those_of_the_training_split(tmp_path, how):
    (folder := tmp_path / "in").mkdir()
    (folder / "train.csv").write_text("code,w,y\n250.10,1.5,0\nV10.3,2,1\n")
    (folder / "test.csv").write_text("code,w,y,id\n250.10,2,?,7\n250.1,3,?,8\n")
    jf.convert(folder, tmp_path / "out", **how)
    test = jf.load(tmp_path / "out", "test")
    assert list(test.column("code")) == ["250.10", "250.1"]
    assert (test.column("w").dtype, test.column("id").dtype) == ("float64", "int64")
    if "split" not in how:
        assert jf.load(tmp_path / "out", "train").column("y").tolist() == [0, 1]


def test_held_out_metadata_is_read_as_that_of_the_training_split(tmp_path):
    from PIL import Image

    for split, code in ("train", "V10.3"), ("test", "250.10"):
        (folder := tmp_path / "in" / split).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(folder / "a.png")
        (folder / "metadata.csv").write_text(f"file_name,code\na.png,{code}\n")
    jf.convert(tmp_path / "in", tmp_path / "out")
    assert jf.load(tmp_path / "out", "test")[0]["code"] == "250.10"


def test_no_words_for_a_missing_value_are_not_the_word_none(tmp_path, store):
    (tmp_path / "rows.csv").write_text("a,b\n1,None\n")
    assert store(tmp_path / "rows.csv", format_options={"missing": None})[0]["b"] == "None"
