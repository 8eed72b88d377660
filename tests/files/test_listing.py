"""A glob gives each file that it names once, or is refused."""

import pytest

import jaxfeed as jf
from jaxfeed.files import listing


@pytest.fixture
def glob(tmp_path):
    for name in ("s0.bin", "s1.bin", "p0/a.bin", "p1/a.bin"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"ab")
    return lambda pattern: [
        file.url.removeprefix(f"{tmp_path}/") for file in listing.glob(f"{tmp_path}/{pattern}")
    ]


def test_a_file_that_is_reached_twice_comes_once(glob, tmp_path):
    assert glob("{*1,s*}.bin") == ["s1.bin", "s0.bin"]
    (tmp_path / "latest").symlink_to("p1")
    assert glob("*/a.bin") == ["latest/a.bin", "p0/a.bin"]


def test_each_word_in_braces_must_match(glob):
    assert glob("p{0..1}/*.bin") == ["p0/a.bin", "p1/a.bin"]
    with pytest.raises(jf.InputError, match=r"No file matches .*/p2/\*.bin, which"):
        glob("p{0..2}/*.bin")


def test_a_broken_link_is_not_passed_over(glob, tmp_path):
    (tmp_path / "p2").symlink_to("unmounted")
    with pytest.raises(jf.StorageError, match="p2 is a link to unmounted"):
        glob("p*/*.bin")
    assert glob("s*.bin") == ["s0.bin", "s1.bin"]
    (tmp_path / "s2.bin").symlink_to("unmounted")
    with pytest.raises(jf.StorageError, match="Cannot read .*s2.bin"):
        jf.load_tokens(f"{tmp_path}/s*.bin", dtype="uint16")


def test_negation_and_any_depth(glob):
    assert glob("s[^0].bin") == glob("s[!0].bin") == ["s1.bin"]
    assert glob("**.bin") == glob("**/*.bin") == ["p0/a.bin", "p1/a.bin", "s0.bin", "s1.bin"]
