import base64
import html.parser
import io
import json
import re
import sys

import jax
import numpy as np
import pytest
from PIL import Image

import jaxfeed as jf
from jaxfeed.cli.main import main
from jaxfeed.previews.tiles import colour_of
from tests.conversion.chat_templates import template
from tests.conversion.test_chat import talk, write_tokenizer
from tests.helpers import assert_same, feed
from tests.media.pictures import file_of, noise

EVIL = '<script>alert(1)</script>"><img src=x>\x1b[2J\ud800日'


def tiles(preview):
    """The pictures that a notebook shows."""
    files = re.findall(r'src="data:image/png;base64,([^"]*)"', preview._repr_html_())
    return [np.array(Image.open(io.BytesIO(base64.b64decode(file)))) for file in files]


def tags_and_text(page):
    parser, tags, text = html.parser.HTMLParser(), [], []
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = text.append
    parser.feed(page)
    return tags, "".join(text)


def values(preview, name):
    return re.findall(rf"^{name}: (.*)", str(preview), re.MULTILINE)


@pytest.mark.parametrize("where", ["host", "devices"])
def test_a_feed_shows_its_next_rows_and_stays_where_it_is(hundred, where):
    noisy = hundred[:10].random_map(lambda row, rng: row | {"draw": rng.integers(1000)})
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:1], "x"), jax.P("x"))
    options = {"host": (1, 2)} if where == "host" else {"sharding": sharding}
    own, whole = jf.Feed(noisy, 4, shuffle=True, **options), feed(noisy, 4, shuffle=True)
    batches = iter(own)
    next(batches)
    state, stats = own.get_state(), own.stats()["batches"]
    draws = [str(draw) for step in (1, 2) for draw in whole.batch_at(step)["draw"]]
    assert values(jf.preview(own), "draw") == draws[:6]  # without filler, and in this epoch
    assert values(jf.preview(own, 5), "draw") == draws[:5]
    assert (own.get_state(), own.stats()["batches"]) == (state, stats)
    assert_same(np.array(next(batches)["id"]), np.array(own.batch_at(1)["id"]))


def test_every_kind_of_dataset_has_a_preview(hundred, store):
    assert values(jf.preview(hundred.exclude([1]), 2), "id") == ["0", "2"]
    mixed = jf.mix({"a": hundred[:2], "b": hundred[50:]})
    assert "row 3: b 51" in str(jf.preview(mixed, 4))
    assert len(values(jf.preview(feed(hundred[:3], 300, repeat=True), 20), "id")) == 20
    assert (
        "no rows" in str(jf.preview(hundred[:0]))
        and "no rows" in jf.preview(hundred[:0])._repr_html_()
    )
    texts = store([{"tokens": list(b"word" * n)} for n in (1, 3)]).bucket("tokens", [8, 16])
    for shown in (texts, feed(texts, 1)):
        assert sorted(values(jf.preview(shown), "tokens")) == ["word", "wordwordword"]
    with pytest.raises(jf.InputError, match="dataset or a feed"):
        jf.preview("data/photos")
    with pytest.raises(jf.InputError, match="at most 1024"):
        jf.preview(hundred, 10**6)


def test_masks_and_boxes_are_drawn_where_they_are(store, tmp_path):
    ids = np.zeros((48, 48), "u2")
    ids[:24, 24:] = 300
    row = {"image": np.zeros((48, 48, 3), "u1"), "a": ids, "b": [[12, 24, 24, 36]], "label": "dog"}
    schema = {"image": jf.fields.Image(), "label": jf.fields.Label(["cat", "dog"])}
    data = store([row], schema=schema).map(jf.image.resize(96, masks=["a"], boxes=["b"]))
    preview = jf.preview(data)
    boxed, masked = tiles(preview)
    rows, columns = np.nonzero(boxed.any(axis=-1))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (48, 96, 95, 143)
    assert (masked[:96, 96:] == np.array(colour_of(300)) // 2).all()
    assert masked.any(axis=-1).sum() == 96 * 96
    assert values(preview, "label") == ["dog (1)"] and "ids 0, 300" in str(preview)
    preview.save(tmp_path / "sheet.png")
    assert (np.array(Image.open(tmp_path / "sheet.png")) == colour_of(1)).all(axis=-1).any()
    assert preview._repr_png_() == (tmp_path / "sheet.png").read_bytes()
    # A class name would be wrong for a label that a map has changed.
    assert values(jf.preview(data.map(lambda row: {"label": 1 - row["label"]})), "label") == ["0"]


def test_normalized_images_files_and_frames_are_pictures():
    pixels = noise(192, 192, 3)
    for image in (pixels, pixels / 127.5 - 1, np.moveaxis(pixels, -1, 0), file_of(pixels)):
        (tile,) = tiles(jf.preview(jf.from_source([{"x": image, "y": np.ones((10, 7))}], "one")))
        assert_same(tile, pixels)
    frames = np.arange(15, dtype="u1")[:, None, None, None] * np.ones((4, 4, 3), "u1")
    for steps in (frames, list(map(file_of, frames))):
        row = {"steps": {"image": steps, "image_valid": np.arange(15) > 0}}
        preview = jf.preview(jf.from_source([row], "episode"))
        assert [tile[0, 0, 0] for tile in tiles(preview)] == list(range(0, 15, 2))
        assert preview._repr_html_().count("] padding") == 1


def test_windows_of_stored_frames_are_cropped_alike_and_show_their_time(store):
    frames = noise(20, 30, 3)[None].repeat(3, axis=0)
    data = store([{"steps": {"image": frames}}], schema={"steps": {"image": jf.fields.Frames()}})
    windows = data.windows({"steps/image": range(-1, 1)})
    assert data.image_sizes("steps/image").tolist() == [[20, 30]]
    assert windows.image_sizes("steps/image").tolist() == [[20, 30]] * 3
    preview = jf.preview(windows.random_map(jf.image.random_resized_crop(8, field="steps/image")))
    pictures = tiles(preview)
    assert_same(pictures[::2], pictures[1::2])
    assert len({picture.tobytes() for picture in pictures}) == 3
    assert "row 2: record 0, time step 2" in str(preview)
    assert preview._repr_html_().count("[0] padding") == 1


def test_a_waveform_shows_where_the_sound_and_the_padding_are(store):
    samples = np.concatenate([np.zeros(800), np.tile([0.5, -0.5], 400)]).astype("f4")
    data = store([{"audio": (samples, 8000)}], schema={"audio": jf.fields.Audio()})
    preview = jf.preview(data.pad("audio", 3200))
    (top_row,) = (tile[0, :, 0] for tile in tiles(preview))
    assert top_row[[40, 120, 200]].tolist() == [240, 30, 205]
    assert "0.40 s at 8000 Hz" in str(preview)


def test_text_is_decoded_with_its_loss_mask(store, tmp_path, monkeypatch):
    write_tokenizer(tmp_path / "tiny", template("a prompt that opens the reasoning"))
    chats = store([{"m": talk("Hi", "Hello there")}], tokenizer=tmp_path / "tiny", chat="m")
    packed = chats.pack(64, mode="whole", targets=True, mask="assistant")
    preview = jf.preview(packed)
    assert re.findall("<mark[^>]*>(.*?)</mark>", preview._repr_html_()) == ["Hello there&lt;/s&gt;"]
    preview.save(tmp_path / "chat.png")
    assert (np.array(Image.open(tmp_path / "chat.png")) == (0xB8, 0xEC, 0xB8)).all(axis=-1).any()
    for side in ("left", "right"):
        padded = chats.keep("tokens").pad("tokens", 64, side=side)
        assert values(jf.preview(padded), "tokens") == ["<s><|user|>Hi<|assistant|>Hello there</s>"]
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert jf.preview(packed)._repr_png_() is None


def test_a_users_own_targets_and_loss_mask_are_not_taken_for_those_of_pack(store, tmp_path):
    options = {"tokenizer": write_tokenizer(tmp_path / "tiny", ""), "eos_id": False}
    pairs = store([{"inputs": "a", "targets": "b"}], text_field=["inputs", "targets"], **options)
    for data in (pairs, pairs.pack({"inputs": 4, "targets": 4}, mode="whole")):
        assert values(jf.preview(data), "targets") == ["b"]
    masked = jf.preview(store([{"text": "abc", "loss_mask": [0, 1, 1]}], **options))
    assert (values(masked, "tokens"), values(masked, "loss_mask")) == (["abc"], ["[0, 1, 1]"])


def test_users_text_stays_text(store, tmp_path):
    name = EVIL.replace("\ud800", "")
    row = {name: noise(4, 4, 3), "caption": EVIL, "label": name, "list": [EVIL]}
    data = store([row], schema={"label": jf.fields.Label([name])})
    mixed = jf.mix({name.replace("/", ""): data})
    preview = jf.preview(mixed, 1)
    preview.save(tmp_path / "page.html")
    preview.save(tmp_path / "sheet.png")
    for page, images in (((tmp_path / "page.html").read_text(), 1), (mixed._repr_html_(), 0)):
        tags, text = tags_and_text(page)
        assert "script" not in tags and tags.count("img") == images
        assert "<script>alert(1)</script>" in text and "\x1b" not in page
    assert "\x1b" not in str(preview) and "\\u001b[2J\\ud800日" in str(preview)


def test_a_dataset_shows_its_fields_and_steps_without_reading(hundred):
    def explode(row):
        raise AssertionError

    data = jf.concat([hundred[:10], hundred.repeat(2)]).map(explode)
    text = tags_and_text(data._repr_html_())[1]
    parts = [repr(data), "id", "int64", str(hundred), "subset", "repeat", "concat", "explode210"]
    assert re.search(".*".join(map(re.escape, parts)), text), text
    assert len(jf.mix({f"s{n}": hundred for n in range(500)})._repr_html_()) < 20_000


def test_the_commands_shorten_what_is_long(tmp_path, monkeypatch, capsys):
    def run(*arguments, status=0):
        assert main(arguments) == status
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    short = {"text": "a" * 3000, "x": list(range(50)), "json": [{"k": "v"}]}
    long = {"text": "a" * 50_000 + "z", "x": list(range(9000)), "json": [{"k": "v" * 900}] * 900}
    jf.convert([short, long], "rows", split="test")
    first, second = run("head", "rows").splitlines()
    assert json.loads(first) == short and len(second) <= 4000
    assert json.loads(second)["x"] == {"dtype": "int64", "shape": [9000], "first": list(range(8))}
    assert list(map(json.loads, run("head", "rows", "--full").splitlines())) == [short, long]
    printed = run("preview", "rows")
    assert len(printed) < 6000 and "48,001 more characters" in printed and "az\n" in printed
    assert long["text"] in run("preview", "rows", "--full")
    assert not (tmp_path / "preview.png").exists()
    assert "the text of 1 rows" in run("preview", "rows", "-n", "1", "-o", "text.png")
    run("preview", "rows", "--step", "3", status=1)


def test_real_episodes_are_short_and_have_pictures(shared, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    jf.convert(shared / "tfds/bridge_dataset", "bridge", split="val", workers=0)
    assert main(["head", "bridge"]) == 0
    printed = capsys.readouterr().out
    assert len(printed) < 20_000 and len(list(map(json.loads, printed.splitlines()))) == 5
    assert main(["preview", "bridge", "-n", "2"]) == 0
    assert capsys.readouterr().out == "Wrote 64 tiles of 2 rows to preview.png\n"


@pytest.mark.parametrize("count", [3, 4])
def test_a_few_depth_frames_are_no_colours_and_a_listed_dict_marks_its_filler(store, count):
    steps = {"image": np.zeros((count, 20, 20, 3), "u1"), "depth": noise(20, 20, count).T / 9}
    data = store([{"steps": steps}])
    resize = jf.image.resize(16, field="steps/image", masks=["steps/depth"])
    windows = data.windows({"steps": range(-1, count - 1)})
    for each, filler in [(data, 0), (data.map(resize), 0), (windows, 2), (windows.map(resize), 2)]:
        preview = jf.preview(each, n=1)
        assert len(tiles(preview)) == 2 * count
        assert all((tile == tile[..., :1]).all() for tile in tiles(preview))
        assert preview._repr_html_().count("] padding") == filler


def test_text_cannot_pass_for_a_heading_or_a_command(store):
    forged = "--- row 1: record 1"
    data = store(
        [{"text": f"a\n{forged}\u2028{forged}", forged: 1, f"b\n{forged}": 2}], split="a\x1b]"
    )
    assert sum(line.startswith("---") for line in str(jf.preview(data)).splitlines()) == 1
    assert str(data).endswith("a\\u001b]")
