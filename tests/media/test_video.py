import io
import json
import pathlib
import tarfile

import av
import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.cli.main import main
from jaxfeed.media import videos
from tests import helpers
from tests.helpers import assert_same
from tests.media import films
from tests.web_server import WebServer

VIDEO = {"video": jf.fields.Video()}
B_FRAMES = "keyint=12:bframes=3:b-adapt=0:scenecut=0"
KINDS = {
    "b_frames.mp4": {"x264-params": B_FRAMES},
    "open_gop.mp4": {"x264-params": f"{B_FRAMES}:open-gop=1"},
    "open_gop.mkv": {"x264-params": f"{B_FRAMES}:open-gop=1"},
    "refreshed_by_columns.mp4": {"x264-params": "keyint=12:intra-refresh=1"},
    "interlaced.mp4": {"x264-params": f"{B_FRAMES}:tff=1"},
    "variable_rate.mp4": {"g": "12", "ticks": (1 + np.arange(50) % 7 // 2).cumsum()},
    "late_start.mkv": {"g": "12", "ticks": np.arange(50) + 250},
    "turned.mp4": {"g": "12", "rotation": 90},
    "turned_back.mov": {"g": "12", "rotation": -90},
    "upside_down.mp4": {"g": "12", "rotation": 180},
    "hevc.mp4": {"codec": "libx265", "x265-params": "keyint=12:open-gop=1:bframes=3"},
    "av1.mp4": {"codec": "libsvtav1", "g": "16"},
    "vp9.webm": {"codec": "libvpx-vp9", "g": "12"},
    "mpeg4.avi": {"codec": "mpeg4", "g": "12", "bf": "2"},
    "mpeg2.mpg": {"codec": "mpeg2video", "g": "12", "bf": "2"},
}
REAL = {
    "nasa_13013.mp4": 390,
    "nasa_13013_rotated.mp4": 17,
    "test_non_zero_start.mp4": 12,
    "av1_video.mkv": 125,
    "h264_10bits.mp4": 30,
    "bt601_full_range.mp4": 60,
    "testsrc2_vp9.webm": 30,
}


def check_every_read(store, path, draws):
    expected, times = films.decoded(path)
    data, count = store([{"video": path}], schema=VIDEO), len(expected)
    assert data.lengths("video").tolist() == [count]
    assert data.image_sizes("video").tolist() == [list(expected.shape[1:3])]
    assert np.array_equal(data[0]["video"], expected)

    windows = data.windows({"video": [-2, 0, 3]})
    for step in np.random.default_rng(0).permutation(count)[:draws]:
        wanted = (step + np.array([-2, 0, 3])).clip(0, count - 1)
        assert np.array_equal(windows[step]["video"], expected[wanted]), step

    starts = np.linspace(0, count - 7, 3).round().astype(int)
    found = data.map(jf.video.clips(3, 3, stride=3))[0]["video"]
    assert np.array_equal(found, expected[starts[:, None] + [0, 3, 6]])

    at = np.linspace(times[0], times[-1] - 2 / 11, 3)[:, None] + np.arange(3) / 11
    found = data.map(jf.video.clips(3, 3, fps=11))[0]["video"]
    assert np.array_equal(found, expected[times.searchsorted(at + 1e-6) - 1])

    clips = data.random_map(jf.video.random_clip(4, stride=2))
    for clip in jf.Feed(clips, 4, shuffle=True, repeat=True).batch_at(0)["video"]:
        assert any(np.array_equal(clip, expected[n : n + 8 : 2]) for n in range(count - 6))
    return count


@pytest.mark.parametrize("name", KINDS)
def test_clips_and_windows_equal_a_decode_from_the_start(store, tmp_path, name):
    assert check_every_read(store, films.write(tmp_path / name, 50, **KINDS[name]), 50) == 50


@pytest.mark.parametrize("name", REAL)
def test_so_do_those_of_real_files(store, shared, name):
    assert check_every_read(store, shared / "video" / name, 5) == REAL[name]


def test_frames_that_an_edit_list_hides_never_come(store, tmp_path):
    whole = films.write(tmp_path / "whole.mp4", 50, **KINDS["b_frames.mp4"])
    edited = films.joined([whole], tmp_path / "edited.mp4", early=5)
    assert check_every_read(store, edited, 45) == 45
    assert films.numbers_in(store([{"video": edited}], schema=VIDEO)[0]["video"])[0] == 5


def test_a_turned_video_is_upright(store, tmp_path):
    path = films.write(tmp_path / "a.mp4", 2, first=5, rotation=-90)  # as a phone holds it
    frames = store([{"video": path.read_bytes()}], schema=VIDEO)[0]["video"]
    assert films.numbers_in(np.rot90(frames, 1, (1, 2))) == [5, 6]


@pytest.mark.parametrize("turns", range(4))
def test_so_is_a_mirrored_one(store, tmp_path, turns):
    path = films.write(tmp_path / "a.mp4", 2, first=5, rotation=90 * turns, hflip=True)
    frames = store([{"video": path}], schema=VIDEO)[0]["video"]
    assert films.numbers_in(np.rot90(frames[:, :, ::-1], -turns, (1, 2))) == [5, 6]


@pytest.fixture(scope="module")
def three(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    lengths = {0: 3, 100: 40, 200: 9}
    paths = [films.write(folder / f"{n}.mp4", lengths[n], first=n, g="8") for n in lengths]
    return store([{"video": path, "id": n} for n, path in enumerate(paths)], schema=VIDEO)


def test_a_short_video_repeats_its_last_frame(three):
    row = three.random_map(jf.video.random_clip(4, stride=2))[0]
    assert (films.numbers_in(row["video"]), row["video_length"]) == ([0, 2, 2, 2], 2)
    row = three.map(jf.video.clips(4, 2, fps=15))[0]
    assert (films.numbers_in(row["video"]), row["video_length"]) == ([[0, 2, 2, 2]] * 2, 2)


@pytest.mark.parametrize("options", [{"stride": 2}, {"fps": 15}])
def test_every_start_is_drawn_and_the_same_on_any_hosts(three, options):
    clips = three[2:].random_map(jf.video.random_clip(3, **options))
    (batch,), _ = helpers.on_hosts(clips, 60, 1, 1, shuffle=True, repeat=True)
    assert {clip[0] for clip in films.numbers_in(batch["video"])} == set(range(200, 205))
    assert set(batch["video_length"]) == {3}
    assert_same(helpers.on_hosts(clips, 60, 3, 1, shuffle=True, repeat=True)[0], [batch])


def test_image_transforms_give_all_frames_one_geometry(three):
    crop, clips = jf.image.center_crop(24, 32, "video"), jf.video.clips(3, 2)
    whole = three.map(crop)[1]["video"]
    assert_same(whole[7], crop({"video": three[1]["video"][7]})["video"])
    assert_same(three.map(clips).map(crop)[1]["video"], whole[[[0, 1, 2], [37, 38, 39]]])
    assert_same(three.map(crop).map(clips)[1]["video"], whole[[[0, 1, 2], [37, 38, 39]]])


def test_clips_and_a_crop_give_the_same_in_workers_and_after_another_map(three):
    def cropped(data):
        clips = data.random_map(jf.video.random_clip(4))
        return clips.random_map(jf.image.random_resized_crop(32, field="video"))

    expected = jf.Feed(cropped(three), 3, shuffle=True).batch_at(0)
    assert expected["video"].shape == (3, 4, 32, 32, 3)
    assert_same(jf.Feed(cropped(three.map(dict)), 3, shuffle=True).batch_at(0), expected)
    with jf.Feed(cropped(three), 3, shuffle=True, workers=1) as feed:
        assert_same(next(iter(feed)), expected)
        assert feed.batch_specs()[0]["video"].shape == (3, 4, 32, 32, 3)


def test_a_clip_of_a_long_video_reads_and_decodes_little(store, tmp_path, monkeypatch, no_copies):
    part = films.write(tmp_path / "part.mp4", 300, g="30", crf="10")
    long = films.joined([part] * 20, tmp_path / "long.mp4")
    folder = pathlib.Path(str(store([{"video": long}], schema=VIDEO))).parent
    packets, real = [], av.Packet
    monkeypatch.setattr(av, "Packet", lambda size: packets.append(size) or real(size))
    with WebServer(folder) as server:
        clip = jf.load(server.url).random_map(jf.video.random_clip(4))[0]["video"]
    assert np.diff(films.numbers_in(clip)).tolist() == [1, 1, 1]
    assert len(packets) < 40 and server.bytes < sum(packets) + 100_000 < long.stat().st_size / 8


def test_a_video_that_would_not_fit_in_memory_is_refused_whole(three, monkeypatch):
    monkeypatch.setattr(videos, "_most_decoded_bytes", lambda: 200_000)
    with pytest.raises(jf.JaxfeedError, match="40 frames of 96x64 .*random_clip"):
        three[1]
    assert len(three.random_map(jf.video.random_clip(4))[1]["video"]) == 4


def scrambled(content):
    middle = len(content) // 2
    return content[:middle] + bytes(range(256)) * 4 + content[middle + 1024 :]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize(
    "spoil", [lambda c: b"", lambda c: b"no film", lambda c: c[: len(c) * 2 // 3], scrambled]
)
def test_a_damaged_video_is_a_bad_row_that_names_its_file(store, tmp_path, spoil, suffix):
    good = films.write(tmp_path / f"cat/good.{suffix}", 60, g="12")
    (tmp_path / "dog").mkdir()
    (tmp_path / f"dog/bad.{suffix}").write_bytes(spoil(good.read_bytes()))
    with pytest.raises(jf.InputError, match=f"bad.{suffix}"):
        store(tmp_path)
    with pytest.raises(jf.InputError, match=f"bad.{suffix}"):
        store([{"video": tmp_path / f"dog/bad.{suffix}"}], schema=VIDEO)
    assert store(tmp_path, on_error="skip").lengths("video").tolist() == [60]


def test_a_playlist_is_no_video(store, tmp_path):
    other = films.write(tmp_path / "other.mp4", 3)
    with pytest.raises(jf.InputError, match="is no video"):
        store([{"video": f"ffconcat version 1.0\nfile {other.name}\n".encode()}], schema=VIDEO)


def test_folders_metadata_and_webdatasets_give_videos(store, tmp_path):
    for split in ("train", "test"):
        for number, name in enumerate(("jump/a.mp4", "walk/b.MOV")):
            films.write(tmp_path / "classes" / split / name, 3 + number)
    data = store(tmp_path / "classes")
    assert data.schema == VIDEO | {"label": jf.fields.Label(["jump", "walk"])}
    assert data.lengths("video").tolist() == [3, 4]

    film = films.write(tmp_path / "described/a.mp4", 5)
    (tmp_path / "described/metadata.csv").write_text("file_name,caption\na.mp4,a walk\n")
    expected = films.decoded(film)[0]
    assert_same(store(tmp_path / "described")[0], {"video": expected, "caption": "a walk"})

    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        for name, content in {"0.mp4": film.read_bytes(), "0.cls": b"7"}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert_same(store(tmp_path / "shard.tar")[0]["mp4"], expected)


def test_a_stored_video_is_its_file_and_converts_again(three, store, tmp_path):
    film = films.write(tmp_path / "a.mp4", 5)
    data = store([{"video": film}], schema=VIDEO)
    assert jf.load(pathlib.Path(str(data)).parent, decode=False)[0]["video"] == film.read_bytes()
    assert json.loads(pathlib.Path(str(data), "manifest.json").read_text())["format_version"] == 3
    assert store(three).fingerprint == store(three, transform=dict).fingerprint == three.fingerprint
    zipped = store(three, compression="zstd").map(jf.video.clips(2, 2))
    assert films.numbers_in(zipped[1]["video"]) == [[100, 101], [138, 139]]


def test_frames_take_a_video_file(store, tmp_path):
    film = films.write(tmp_path / "a.mp4", 6, first=9)
    data = store([{"video": film}], schema={"video": jf.fields.Frames()})
    assert films.numbers_in(data[0]["video"]) == list(range(9, 15))
    assert films.numbers_in(data.map(jf.video.clips(2, 2))[0]["video"]) == [[9, 10], [13, 14]]
    with pytest.raises(jf.RecordError, match="fps needs the times"):
        data.map(jf.video.clips(2, 2, fps=5))[0]


def test_a_config_a_preview_and_the_commands(three, tmp_path, capsys):
    folder = str(pathlib.Path(str(three)).parent)
    steps = [{"video.random_clip": {"frames": 4}}, {"image.resize": {"size": 8, "field": "video"}}]
    config = tmp_path / "run.yaml"
    config.write_text(json.dumps({"data": {"path": folder, "steps": steps}, "batch_size": 3}))
    assert jf.Feed.from_config(config).batch_at(0)["video"].shape == (3, 4, 8, 8, 3)
    clips = three.random_map(jf.video.random_clip(4))
    for data, pictures in [(three[1:], 8), (clips, 4), (three.map(jf.video.clips(3, 2)), 6)]:
        assert jf.preview(data, 1)._repr_html_().count("<img") == pictures
    for command in ("inspect", "head", "verify"):
        assert main([command, folder]) == 0
    assert "Video()" in capsys.readouterr().out


def test_a_random_transform_in_map_names_random_map(three):
    for transform in (jf.video.random_clip(2), jf.image.random_resized_crop(8), lambda row, rng: 0):
        with pytest.raises(jf.InputError, match="random_map"):
            three.map(transform)
    with pytest.raises(jf.InputError, match="map"):
        three.random_map(jf.video.clips(2, 2))
    for options in ({"frames": 0}, {"frames": 2, "stride": 0}, {"frames": 2, "fps": -1}):
        with pytest.raises(jf.InputError, match="frames|stride|fps"):
            jf.video.random_clip(**options)
