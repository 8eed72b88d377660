"""Text, field names and file names never reach a terminal as commands."""

import json
import pathlib
import pickle
import re
import traceback

import pytest

import jaxfeed as jf
from jaxfeed.cli.main import main
from tests.conversion.trees import write
from tests.helpers import flip

EVIL = "a\x1b]0;title\x07\x1b[2J\x9b2J\r\x08\x7f\u202eb"
NAME = EVIL.replace("[", "(")  # a split's name has no brackets
RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"text": EVIL + "é", EVIL: 1}]
    write(tmp_path / NAME, {f"{NAME}.jsonl": json.dumps(rows[0]), f"{NAME}.xyz": ""})
    config = {"batch_size": 1, "data": {"mix": {NAME: {"path": f"{NAME}.out", "split": NAME}}}}
    (tmp_path / "feed.yaml").write_text(json.dumps(config))
    return rows


def test_no_command_prints_a_control_character(rows, capsys):
    out = f"{NAME}.out"

    def printed(*arguments, status=0):
        assert main(arguments) == status
        both = capsys.readouterr()
        assert not RAW.search(both.out + both.err), arguments
        assert re.search(r"\\(u001b|x1b)", both.out + both.err), arguments
        return both.out

    printed("convert", NAME, "--dry-run")
    printed("convert", NAME, "-o", out, "--split", NAME)
    assert json.loads(printed("head", out)) == rows[0]
    for command in (
        ["inspect", out],
        ["inspect", "feed.yaml"],
        ["explain", "feed.yaml", "--step=0"],
    ):
        printed(*command)
        json.loads(printed(*command, "--json"))
    printed("preview", "feed.yaml")
    flip(next(pathlib.Path(out).rglob("*.array_record")), 100)
    printed("verify", out, status=1)
    printed("head", NAME, status=1)
    with pytest.raises(SystemExit):
        main(["head", out, EVIL])
    assert not RAW.search(capsys.readouterr().err)


def test_errors_and_warnings_of_the_library_are_printable(rows, tmp_path, caplog):
    for _ in range(2):
        jf.convert(NAME, NAME + "out", transform=dict)
    assert "compare" in caplog.text and not RAW.search(caplog.messages[0])
    write(tmp_path / NAME, {"z.jsonl": json.dumps({EVIL: "text"})})
    with pytest.raises(jf.InputError) as raised:
        jf.convert(NAME, "more")
    raised.value.add_note(EVIL)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        shown = "".join(traceback.format_exception_only(error))
        assert r"\u001b" in shown and not RAW.search(shown)
