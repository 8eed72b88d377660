import json
import shlex

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.cli.main import main
from tests.conversion.chat_templates import template
from tests.conversion.test_chat import talk, write_tokenizer
from tests.helpers import flip, shards_of

CHAT = "<s><|user|>Hi<|assistant|>[[Hello there</s>]]"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(command):
        assert main(shlex.split(command)) == 0
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    write_tokenizer(tmp_path / "tiny", template("a prompt that opens the reasoning"))
    (tmp_path / "chat.jsonl").write_text(f"{json.dumps({'m': talk('Hi', 'Hello there')})}\n" * 2)
    pack = "{length: 64, mode: whole, targets: true, mask: assistant}"
    (tmp_path / "chat.yaml").write_text(
        f"data: {{path: chat, steps: [pack: {pack}]}}\nbatch_size: 2"
    )
    run("convert chat.jsonl -o chat --tokenizer tiny --chat m --workers 0")
    return run


def test_the_manifests_tokenizer_shows_text_and_what_is_learnt(run):
    row = json.loads(run("head chat -n 1").out)
    assert row["tokens_text"] == CHAT and row["tokens"] == jf.load("chat")[0]["tokens"].tolist()
    assert f"tokens: {CHAT} | {CHAT}\n" in run("preview chat.yaml").out
    assert [r["text"] for r in json.loads(run("explain chat.yaml --step 0 --json").out)] == [
        [CHAT, CHAT],
        [],
    ]
    assert f"{CHAT[:37]}... | " in run("explain chat.yaml --step 0").out


def test_a_tokenizer_that_has_moved_is_named_by_a_flag(run, tmp_path):
    (tmp_path / "tiny").rename(tmp_path / "moved")
    for command in ("head chat", "preview chat.yaml", "explain chat.yaml --step 0 --json"):
        printed = run(command)
        assert "Hello" not in printed.out and "--tokenizer" in printed.err
        assert CHAT in run(f"{command} --tokenizer moved").out
    write_tokenizer(tmp_path / "tiny", "", "pieces")
    assert "has changed" in run("head chat").err


def test_a_step_that_cannot_be_read_is_still_explained(run):
    (shard,) = shards_of(jf.load("chat"))
    flip(shard, 115)
    printed = run("explain chat.yaml --step 0")
    assert "0-1" in printed.out and "cannot be read" in printed.err


def test_token_files_and_the_flags_for_plain_text(run, tmp_path):
    (tmp_path / "a.txt").write_text("a</s>\x1b[2J\n")
    run(
        "convert a.txt -o text --tokenizer tiny --bos-id auto --eos-id false --special-tokens plain"
    )
    tokens = jf.load("text")[0]["tokens"]
    assert len(tokens) == 10
    np.concatenate([tokens, [9999] * 3000]).astype("u2").tofile("a.bin")
    printed = run("head a.bin --dtype uint16 --tokenizer tiny").out
    row = json.loads(printed)
    assert row["tokens_text"].startswith("<s>a</s>\x1b[2J<9999>") and "\x1b" not in printed
    assert (len(row["tokens"]), row["tokens_length"]) == (2048, 3010)
