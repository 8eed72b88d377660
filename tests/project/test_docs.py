"""The code in the docs runs, a page at a time, and their links lead somewhere."""

import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

import jaxfeed as jf
from jaxfeed.cli.main import main
from jaxfeed.conversion.formats import registry
from tests import helpers
from tests.conversion import lerobot_folders
from tests.media import films

PAGES = [*sorted(helpers.ROOT.glob("*.md")), *sorted((helpers.ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(
        r"^```(python|sh|yaml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if re.search("gpt2|SmolLM2", str(blocks_of(page))):
        request.getfixturevalue("gpt2_file")
    monkeypatch.chdir(tmp_path)
    for folder in ("corpus", "code", "photos/train/cat"):
        (tmp_path / folder).mkdir(parents=True)
    for folder in ("corpus", "code"):
        (tmp_path / folder / "0.jsonl").write_text(json.dumps({"text": page.read_text() * 9}))
    Image.fromarray(np.zeros((4, 4), "u1")).save("photos/train/cat/0.png")
    if page.name == "video.md":
        films.write(tmp_path / "videos/walk/0.mp4", 40)
        lerobot_folders.write(tmp_path / "robot", "v3.0", [5, 6], "libx264")
    names = {}
    for language, code in blocks_of(page) * (2 if page.name == "README.md" else 1):
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            (tmp_path / code.split()[1]).write_text(code)
        else:
            for program, *arguments in map(shlex.split, code.splitlines()):
                assert program == "jaxfeed" and main(arguments) == 0


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            text = (page.parent / path if path else page).read_text().lower()
            headings = [
                re.sub(r"[^\w -]", "", line) for line in re.findall(r"^#+ (.*)", text, re.MULTILINE)
            ]
            assert not anchor or anchor in [line.replace(" ", "-") for line in headings], (
                page,
                anchor,
            )


def run_python_blocks(page, only=""):
    names = {"jf": jf, "np": np}
    for language, code in blocks_of(helpers.ROOT / "docs" / page):
        if language == "python" and only in code:
            exec(code, names)
    return names


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < 24_000


def test_the_recipes_for_coco_and_yolo_give_corners_in_pixels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("photos/train/cat", "labels"):
        (tmp_path / folder).mkdir(parents=True)
    for name in "ab":
        Image.new("RGB", (40, 20)).save(f"photos/train/cat/{name}.png")
    (tmp_path / "labels/a.txt").write_text("3 0.5 0.25 0.5 0.1\n")
    images = [{"id": 7 + n, "file_name": f"{name}.png"} for n, name in enumerate("ab")]
    box = {"image_id": 7, "bbox": [10, 4, 20, 2], "category_id": 3}
    (tmp_path / "coco.json").write_text(json.dumps({"images": images, "annotations": [box]}))
    names = run_python_blocks("images.md")
    rows = names["coco"]("coco.json", "photos/train/cat")
    for data in (names["found"], jf.convert(rows, "data/coco", schema=names["schema"])):
        found = [(row["boxes"].tolist(), row["classes"].tolist()) for row in data]
        assert found == [([[10, 4, 30, 6]], [3]), ([], [])]


def test_micro_batches_leave_each_row_on_its_device():
    blocks = (code for _, code in blocks_of(helpers.ROOT / "docs/hosts.md"))
    recipe = next(code for code in blocks if "def micro_batches" in code).partition("assert")[0]
    check = """
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
for shard in micro_batches(jax.device_put(jax.numpy.arange(24), rows)).addressable_shards:
    print(shard.data.shape, bool((shard.data // 6 == shard.device.id).all()))
"""
    setup = 'import jax; jax.config.update("jax_num_cpu_devices", 4)\n'
    assert helpers.python("-c", setup + recipe + check).stdout == "(3, 2) True\n" * 4


def test_the_mixup_recipe_meets_all_pairs_of_classes_that_take_turns():
    mixup, pairs = run_python_blocks("images.md", "def mixup")["mixup"], set()
    for step in range(60):
        _, labels = mixup({"image": np.zeros((20, 1)), "label": np.arange(20) % 10}, step)
        pairs |= {tuple(np.flatnonzero(row)) for row in np.asarray(labels)}
    assert sum(len(pair) == 2 for pair in pairs) == 45


def test_the_recipe_for_prompts_keeps_the_question_after_its_examples(
    tmp_path, monkeypatch, gpt2_file
):
    monkeypatch.chdir(tmp_path)
    text = str(jf.preview(run_python_blocks("recipes.md")["prompts"], 1))
    assert re.search(r"1 \+ 1\?.*What is 0 \+ 0\?.*assistant\s*answer: 0", text, re.DOTALL)


def test_the_format_in_the_guide_for_contributors_converts(tmp_path, monkeypatch):
    format = run_python_blocks("../CONTRIBUTING.md", "Format(")["PARAGRAPHS"]
    monkeypatch.setitem(registry.FORMATS, format.name, format)
    (tmp_path / "a.para").write_text("one\ntwo\n\n\n\nthree")
    data = jf.convert(tmp_path / "a.para", tmp_path / "out", format=format.name, on_error="skip")
    assert data.column("text").tolist() == ["one\ntwo", "three"]
