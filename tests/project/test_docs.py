"""The code in the docs runs, a page at a time, and their links lead somewhere."""

import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from jaxfeed.cli.main import main
from tests import helpers

PAGES = [helpers.ROOT / "README.md", *sorted((helpers.ROOT / "docs").glob("*.md"))]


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
