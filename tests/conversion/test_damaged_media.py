"""A sound whose header lies is refused or read whole, and a decoder raises only its own error."""

import io

import numpy as np
import pytest
import soundfile
from PIL import Image

import jaxfeed as jf
from jaxfeed.media import images, recordings, sounds
from jaxfeed.media.errors import DecodeError

FRAMES = 70_000


def sound_file(format, subtype=None):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, FRAMES)
    soundfile.write(file := io.BytesIO(), samples, 16000, subtype, format=format)
    return bytearray(file.getvalue())


@pytest.fixture
def frames(store):
    def convert(content):
        data = store([{"audio": bytes(content)}], schema={"audio": jf.fields.Audio()})
        assert data.lengths("audio")[0] == len(data[0]["audio"])
        return len(data[0]["audio"])

    return convert


@pytest.mark.parametrize(
    "format", ["WAV", "RF64", "W64", "AIFF", "AU", "NIST", "FLAC", "OGG", "OGG OPUS", "MP3"]
)
def test_a_sound_that_is_cut_short_is_refused(frames, format):
    content = sound_file(*format.split())
    assert frames(content) == FRAMES
    with pytest.raises(jf.InputError, match="row 0.*cut short"):
        frames(content[: len(content) * 4 // 5])


def test_sizes_in_the_header_of_a_wav(frames):
    def with_size(size):
        return whole[:40] + size.to_bytes(4, "little") + whole[44:]

    whole = sound_file("WAV")
    for size in (0xFFFFFFFF, 0x7FFFF000, len(whole)):
        assert frames(with_size(size)) == FRAMES
    for tail in (b"LIST" + (600).to_bytes(4, "little") + b"x" * 600, b"ID3" * 200, bytes(600)):
        assert frames(whole + tail) == FRAMES
    for size in (0, 1000):
        with pytest.raises(jf.InputError, match="header leaves out"):
            frames(with_size(size))
    assert len(sounds.decode(bytes(whole[:5044]))[0]) == 2500  # what is stored stays readable


def test_a_flac_of_unknown_length_is_read_to_its_end(frames):
    content = sound_file("FLAC")
    whole = sounds.decode(bytes(content))[0]
    content[21] &= 0xF0
    content[22:26] = bytes(4)
    assert frames(content) == FRAMES
    with recordings.opened(bytes(content)) as recording:
        assert np.array_equal(recording.read(69_000, 500), whole[69_000:69_500])
    with pytest.raises(jf.InputError, match="row 0"):
        frames(content[:-5000])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "WEBP"])
def test_a_damaged_image_raises_the_decoders_own_error(format):
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    for size in (0, 20, file.tell() // 2):
        with pytest.raises(DecodeError):
            images.decode(file.getvalue()[:size])


def test_the_stored_shape_of_a_jpeg_is_the_decoded_one_whatever_its_xmp_says():
    Image.new("RGB", (6, 4)).save(file := io.BytesIO(), "JPEG", xmp=b'<x tiff:Orientation="6"/>')
    assert images.probe(file.getvalue()) == images.decode(file.getvalue()).shape
