"""The examples and their configs, run as their own first lines say."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import jaxfeed as jf
from examples import maxtext
from examples.launch_local import launch, wait
from tests import helpers
from tests.conversion import lerobot_folders
from tests.conversion.chat_templates import template
from tests.conversion.test_chat import write_tokenizer
from tests.media import films


@pytest.fixture
def project(tmp_path, monkeypatch):
    for folder in ("examples", "configs"):
        shutil.copytree(helpers.ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)


def numbers(name, printed):
    return [float(text) for text in re.findall(rf"\b{name} (-?[\d.]+)", printed)]


@pytest.mark.timeout(900)  # nine JAX processes, on a machine that may be busy
def test_the_demo():
    printed = helpers.python(helpers.ROOT / "examples/demo.py", timeout=850).stdout
    assert "batches equal those of the unbroken run" in printed
    assert printed.count("tokens, 0 lost, 0 repeated") == 2


def test_training_saves_at_a_steps_boundary_on_sigterm_and_goes_on_with_grain(project, tmp_path):
    def steps_in(printed):
        return dict(re.findall(r"^step (\d+) loss \S+ batch (\w+)", printed, re.MULTILINE))

    for name in ("code", "prose"):
        rows = ({"tokens": np.arange(n % 90 + 2, dtype="u1")} for n in range(len(name), 300))
        jf.convert(rows, f"data/{name}")
    options = ["--data=data", "--checkpoints", tmp_path / "run", "--length=8", "--batch-size=4"]
    command = ["examples/train_lm.py", *options, "--steps=100000", "--save-every=100000"]
    with launch(command, 2, stdout=subprocess.PIPE, text=True) as processes:
        printed = ""
        while len(steps_in(printed)) < 3:
            printed += processes[0].stdout.readline()
            assert processes[0].poll() is None
        processes[1].terminate()
        trained = len(steps_in(printed + processes[0].stdout.read()))
        assert wait(processes) == 0
    assert [path.name for path in tmp_path.glob("run/[0-9]*")] == [str(trained)]
    assert json.loads((tmp_path / f"run/{trained}/feed/state.json").read_text())["step"] == trained

    options += [f"--steps={trained + 4}", "--save-every=2", "--workers=1"]
    resumed = steps_in(helpers.hosts(1, "examples/train_with_grain.py", *options))
    assert list(map(int, resumed)) == list(range(trained, trained + 4))
    assert (tmp_path / f"run/{(trained + 4) // 2 * 2}/feed/state.json").exists()


def test_the_mixture_and_an_exact_evaluation(project):
    helpers.python("examples/prepare_stdlib.py", "data")
    assert jf.Feed.from_config("configs/pretrain.yaml").batch_at(0)["tokens"].shape == (48, 512)
    held_out = jf.load("data/prose").split({"train": 0.9, "val": 0.1})["val"].lengths("tokens")
    printed = helpers.hosts(3, "examples/evaluate.py", "configs/evaluate.yaml")
    assert numbers("targets", printed) == [(held_out - 1).sum()]


def test_the_fine_tune_predicts_only_answers(project, shared, tmp_path):
    lines = (shared / "jsonl/gsm8k_test.jsonl").read_bytes().splitlines(keepends=True)[:40]
    (tmp_path / "qa.jsonl").write_bytes(b"".join(lines))
    write_tokenizer(tmp_path / "tiny", template("chatml with tools"))
    options = "--tokenizer=tiny", "--vocabulary=300", "--length=256"
    printed = helpers.python("examples/finetune.py", "qa.jsonl", "data/qa", *options).stdout
    texts = [{"text": json.loads(line)["answer"]} for line in lines]
    answers = jf.convert(texts, "data/answers", tokenizer="tiny").lengths("tokens").sum()
    assert numbers("targets", printed) == [answers] * 2
    assert numbers("loss", printed)[1] < numbers("loss", printed)[0]
    convert = "convert qa.jsonl -o data/qa --transform examples/finetune.py:as_chat"
    convert += " --tokenizer tiny --chat messages --mode overwrite"
    helpers.python("-m", "jaxfeed", *convert.split())
    assert (
        sum(b["loss_mask"].sum() for b in jf.Feed.from_config("configs/finetune.yaml")) == answers
    )


def test_the_batches_for_maxtext(project):
    for name in ("code", "prose"):
        jf.convert(helpers.documents(np.arange(400) % 90 + len(name)), f"data/{name}")
    training = maxtext.Batches(jf.Feed.from_config("configs/maxtext.yaml"), 64)
    batch = next(training)
    parts = ("", "_position", "_segmentation")
    assert set(batch) == {name + part for name in ("inputs", "targets") for part in parts}
    assert {(values.shape, values.dtype.name) for values in batch.values()} == {((12, 64), "int32")}
    has_loss = batch["targets_segmentation"] != 0
    assert (has_loss == (batch["targets"] == batch["inputs"] + 1)).all()
    assert training.feed.step == 1

    evaluation = maxtext.Batches(jf.Feed.from_config("configs/evaluate.yaml", batch_size=7), 64)
    first = next(evaluation)
    held_out = jf.load("data/prose").split({"train": 0.9, "val": 0.1})["val"].lengths("tokens")
    for _ in range(2):
        evaluation.reset()
        batches = list(evaluation)
        helpers.assert_same(batches[0], first)
        targets = sum(np.count_nonzero(each["targets_segmentation"]) for each in batches)
        assert targets == (held_out - 1).sum()
    with pytest.raises(ValueError, match="max_target_length is 128"):
        maxtext.Batches(training.feed, 128)


def test_image_training_evaluates_each_image_once(project, shared):
    jf.convert(shared / "images/clothing", "data/photos")
    configs = ["configs/images.yaml", "configs/images_evaluate.yaml"]
    printed = helpers.python("examples/train_images.py", *configs, "--epochs=2").stdout
    assert numbers("of", printed) == [40, 40]


def test_audio_training_learns(project, shared):
    arguments = [shared / "audio/librivox", "data/pairs", "configs/audio.yaml", "--steps=30"]
    errors = numbers("error", helpers.python("examples/train_audio.py", *arguments).stdout)
    assert errors[-1] < errors[0] - 1


def test_the_policy_learns_from_windows(project, shared):
    arguments = [shared / "tfds/bridge_dataset", "data/bridge", "configs/policy.yaml", "--steps=30"]
    losses = numbers("loss", helpers.python("examples/train_policy.py", *arguments).stdout)
    assert losses[-1] < 0.7 * losses[0]


def test_the_policy_learns_from_a_lerobot_folder(project, tmp_path):
    folder = lerobot_folders.write(tmp_path / "robot", "v3.0", [12, 9, 14], "libx264")
    arguments = [folder, "data/lerobot", "configs/lerobot.yaml", "--steps=20"]
    losses = numbers("loss", helpers.python("examples/train_policy.py", *arguments).stdout)
    assert losses[-1] < 0.7 * losses[0]


def test_video_training_evaluates_each_video_once(project, tmp_path):
    for split, count in (("train", 3), ("val", 5)):
        for name, first in (("dark", 0), ("light", 4064)):  # of the bar that shows the number
            for number in range(count):
                films.write(
                    tmp_path / f"films/{split}/{name}/{number}.mp4", 6 + number, first=first
                )
    printed = helpers.python("examples/train_video.py", "films", "data/films", "--steps=30").stdout
    assert numbers("right", printed) == numbers("of", printed) == [10]


def test_the_vision_language_model_resumes_on_other_hosts(project, shared, tmp_path):
    helpers.python("examples/prepare_captions.py", shared / "images/clothing/train", "data")
    command = ["examples/train_vlm.py", "--data=data", "--checkpoints", tmp_path / "run"]
    command += ["--steps=19", "--save-every=15"]
    losses = numbers("loss", helpers.hosts(2, *command))
    assert len(losses) == 19 and losses[-1] < 0.8 * losses[0]
    assert numbers("loss", helpers.hosts(1, *command)) == pytest.approx(losses[15:], abs=2e-3)


def test_speech_in_buckets_of_duration_learns(project, shared):
    arguments = [shared / "audio/speech_commands", "data/speech", "configs/speech.yaml"]
    printed = helpers.python("examples/train_speech.py", *arguments).stdout
    losses = numbers("loss", printed)
    assert printed.count("compiling for") == 3 and losses[-1] < 0.7 * losses[0]
