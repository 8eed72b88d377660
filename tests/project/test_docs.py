"""The code in the docs runs, a page at a time, and their links lead somewhere."""

import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

import jaxfeed as jf
from jaxfeed.cli.main import main
from tests import helpers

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
    names = {}
    for language, code in blocks_of(page):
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


def test_the_mixup_recipe_meets_all_pairs_of_classes_that_take_turns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/train/cat").mkdir(parents=True)
    Image.fromarray(np.zeros((4, 4), "u1")).save("photos/train/cat/0.png")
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
