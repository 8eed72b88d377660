import contextlib
import io
import types

import huggingface_hub
import numpy as np
import pytest
import sentencepiece

import jaxfeed as jf
from tests.helpers import assert_same

GPT2 = "openai-community/gpt2"
ROWS = [{"text": text, "n": n} for n, text in enumerate(["Hello world", "", "Hello, wörld 😀"])]


@pytest.fixture(scope="module")
def pieces_file(tmp_path_factory):
    lines = iter(jf.Feed.__doc__.lower().splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=(model := io.BytesIO()), vocab_size=80, minloglevel=2
    )
    path = tmp_path_factory.mktemp("tokenizer") / "tiny.model"
    path.write_bytes(model.getvalue())
    return path


def test_gpt2_by_name_and_by_file(store, gpt2_file):
    data = store(ROWS, tokenizer=GPT2)
    assert_same(data[0], {"tokens": np.array([15496, 995, 50256], "u2"), "n": np.int64(0)})
    assert data[1]["tokens"].tolist() == [50256]
    assert store(ROWS, tokenizer=gpt2_file, workers=2).fingerprint == data.fingerprint
    assert store(ROWS, tokenizer=GPT2, eos_id=70_000)[1]["tokens"].tolist() == [70_000]


def test_sentencepiece(store, pieces_file):
    model = sentencepiece.SentencePieceProcessor(str(pieces_file))
    data = store([{"body": row["text"]} for row in ROWS], tokenizer=pieces_file, text_field="body")
    expected = [np.array([*model.encode(row["text"]), model.eos_id()], "u1") for row in ROWS]
    assert_same(list(data.column("tokens")), expected)


def test_sources_from_different_tokenizers_do_not_mix(store, gpt2_file, pieces_file):
    sources = {"a": store(ROWS, tokenizer=gpt2_file), "b": store(ROWS, tokenizer=pieces_file)}
    with pytest.raises(jf.InputError, match="tokenizer.json.*tiny.model"):
        jf.mix({name: data.pack(4) for name, data in sources.items()})
    with pytest.raises(jf.InputError, match="cannot be appended"):
        jf.convert(ROWS, f"{sources['a']}/..", tokenizer=pieces_file, mode="append")


def test_a_copy_keeps_its_tokenizer(store, gpt2_file, pieces_file):
    gpt2, copy = store(ROWS, tokenizer=gpt2_file), store(store(ROWS, tokenizer=pieces_file)[1:])
    with pytest.raises(jf.InputError, match="ids mean different things"):
        jf.mix({"a": gpt2, "b": copy})
    with pytest.raises(jf.InputError, match="cannot be appended"):
        jf.convert(copy, f"{gpt2}/..", mode="append")
    with pytest.raises(jf.InputError, match="Pass bos_id=None"):
        jf.convert(ROWS[:1], f"{gpt2}/..", tokenizer=gpt2_file, bos_id=5, mode="append")
    with pytest.raises(jf.InputError, match="would have it twice"):
        store(ROWS, tokenizer=gpt2_file, bos_id=5).pack(4, bos_id=5)


@pytest.mark.parametrize(
    ("change", "keeps"),
    [
        (lambda row: row | {"score": 1.0}, True),
        (lambda row: [{"tokens": row["tokens"][:2]}, {"tokens": row["tokens"][2:].tolist()}], True),
        (lambda row: {"tokens": row["tokens"] + 1}, False),
        (lambda row: {"n": row["n"]}, False),
    ],
)
def test_a_transform_keeps_the_tokenizer_with_the_tokens(
    store, gpt2_file, pieces_file, change, keeps
):
    changed = store(store(ROWS, tokenizer=pieces_file), transform=change)
    with pytest.raises(jf.InputError, match="ids mean") if keeps else contextlib.nullcontext():
        jf.mix({"a": changed, "b": store(ROWS, tokenizer=gpt2_file)})


def test_several_fields_each_keep_their_name(store, gpt2_file, tmp_path):
    rows = [{"inputs": "Hello", "n": 1, "targets": "world \ud83d"}]
    [row] = store(rows, tokenizer=gpt2_file, text_field=["inputs", "targets"])
    [whole] = store([{"text": "world \ufffd"}], tokenizer=gpt2_file)
    assert list(row) == ["inputs", "n", "targets"] and row["inputs"].tolist() == [15496, 50256]
    assert_same(row["targets"], whole["tokens"])


@pytest.mark.parametrize("status", [404, 503])
def test_only_not_found_means_that_a_tokenizer_lacks_a_file(store, gpt2_file, monkeypatch, status):
    def download(name, file):
        if file == "tokenizer.json":
            return gpt2_file
        cause = OSError(f"status {status}")
        cause.response = types.SimpleNamespace(status_code=status)
        raise huggingface_hub.errors.LocalEntryNotFoundError("It cannot be found.") from cause

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with (
        pytest.raises(jf.InputError, match="Try again")
        if status == 503
        else contextlib.nullcontext()
    ):
        assert store(ROWS, tokenizer="some/model")[1]["tokens"].tolist() == [50256]


def test_a_row_without_the_text_field_is_named(store, pieces_file):
    with pytest.raises(jf.InputError, match="row 0.*text_field"):
        store([{"body": "a"}], tokenizer=pieces_file)


def test_ids_before_and_after_each_document(store, gpt2_file, pieces_file):
    def tokens(tokenizer, **options):
        return [row["tokens"].tolist() for row in store(ROWS[:2], tokenizer=tokenizer, **options)]

    assert tokens(GPT2, bos_id="auto", eos_id=False) == [[50256, 15496, 995], [50256]]
    assert tokens(gpt2_file, bos_id=70_000, eos_id=0) == [[70_000, 15496, 995, 0], [70_000, 0]]
    assert tokens(pieces_file, eos_id=False)[1] == []
    assert tokens(pieces_file, bos_id="auto")[1] == [1, 2]
    for options in ({"bos_id": True}, {"bos_id": "own"}, {"eos_id": True}, {"chat": "text"}):
        with pytest.raises(jf.InputError, match="must be|no chat template"):
            tokens(pieces_file, **options)


def test_no_end_id_is_another_run_than_id_0(tmp_path, pieces_file):
    (tmp_path / "a.txt").write_text("some text\n")
    jf.convert(tmp_path / "a.txt", tmp_path / "out", tokenizer=pieces_file, eos_id=False)
    for other in ({"eos_id": 0}, {"bos_id": 0}):
        options = {"tokenizer": pieces_file, "eos_id": False} | other
        with pytest.raises(jf.InputError, match="tokenizer|bos_id|special_tokens"):
            jf.convert(tmp_path / "a.txt", tmp_path / "out", **options)


def test_special_tokens_in_documents_are_refused_until_told(store, gpt2_file, caplog):
    rows = [{"text": "a<|endoftext|>b<|endoftext|>"}, {"text": "c"}] * 5
    plain = store(rows, tokenizer=gpt2_file, special_tokens="plain")[0]["tokens"].tolist()
    assert plain.index(50256) == len(plain) - 1 and not caplog.text
    parsed = store(rows, tokenizer=gpt2_file, special_tokens="parse")[0]["tokens"].tolist()
    assert parsed == [64, 50256, 65, 50256, 50256]
    with pytest.raises(jf.InputError, match=r"row 0.*<\|endoftext\|>.*plain.*parse"):
        store(rows, tokenizer=gpt2_file)
    assert len(store(rows, tokenizer=gpt2_file, on_error="skip")) == 5


def test_an_end_of_turn_id_after_plain_documents_must_be_asked_for(store, gpt2_file):
    smol = "HuggingFaceTB/SmolLM2-135M-Instruct"
    store(ROWS, tokenizer=smol, eos_id=2)
    with pytest.raises(jf.InputError, match=r"<\|im_end\|>.*eos_id=0 for <\|endoftext\|>"):
        store(ROWS, tokenizer=smol)
