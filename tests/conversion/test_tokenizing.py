import io

import numpy as np
import pytest
import sentencepiece

import jaxfeed as jf
from tests.helpers import assert_same

GPT2 = "openai-community/gpt2"
ROWS = [{"text": text, "n": n} for n, text in enumerate(["Hello world", "", "Hello, wörld 😀"])]


@pytest.fixture(scope="module")
def pieces_file(tmp_path_factory):
    lines = iter(jf.convert.__doc__.splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=(model := io.BytesIO()), vocab_size=60, minloglevel=2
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


def test_a_row_without_the_text_field_is_named(store, pieces_file):
    with pytest.raises(jf.InputError, match="row 0.*text_field"):
        store([{"body": "a"}], tokenizer=pieces_file)
