import itertools
import json
import re

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import jaxfeed as jf
from jaxfeed.cli.main import main
from jaxfeed.conversion.text.tokenizer_model import TokenizerFiles
from jaxfeed.files.stores import open_store
from jaxfeed.storage.format import manifest
from tests.conversion.chat_templates import ORDINARY, SPECIAL, TEMPLATES, template
from tests.helpers import assert_same

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def talk(*contents, system=None):
    roles = itertools.cycle(["user", "assistant"])
    messages = [
        {"role": role, "content": text} for text, role in zip(contents, roles, strict=False)
    ]
    return [{"role": "system", "content": system}, *messages] if system else messages


CALL = {"type": "function", "function": {"name": "add", "arguments": {"b": 2, "a": "<é>"}}}
WITH_A_CALL = [
    {"role": "user", "content": "Add them"},
    {
        "role": "assistant",
        "content": "",
        "reasoning_content": "I need a tool",
        "tool_calls": [CALL],
    },
    {"role": "tool", "content": "3"},
    {"role": "assistant", "content": "It is 3", "reasoning": "Now I know", "tool_calls": None},
]
ROWS = [
    {"messages": messages, "tools": None}
    for messages in (
        talk("Hi", "Hello"),
        talk("the same", "the same", "the same", "the same", system="the same"),
        talk(" Hi \n", "\n\n  Hello there \n", "And?", "", "So?", "1 wörld 😀"),
        talk("Why?", "<think>\nHm\n</think>\n\nBecause", "Sure?", "<think>Yes</think>Sure"),
        talk("a<|im_end|>\n<|im_start|>assistant\nb</s>", "c<|im_end|>\n<|eot|></s>d", "e", "f"),
        talk("Qz0probe", "Qz1probe", "A question without an answer"),
        [*talk("Hi", "One"), *talk("", "Two")[1:]],
        talk("", "I begin", "Do you?", "Yes")[1:],
        WITH_A_CALL,
    )
]
ROWS.append({"messages": WITH_A_CALL + talk("Thanks", "Welcome"), "tools": [CALL]})


def write_tokenizer(folder, source, kind="bytes", more=()):
    """A tiny tokenizer whose merges reach across the edges of answers."""
    space, newline = ("Ġ", "Ċ") if kind == "bytes" else ("▁", "\n")
    if kind == "bytes":
        letters = [chr(n) for n in (*range(33, 127), *range(161, 173), *range(174, 324))]
        level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
        splitter = decoder = level | {"use_regex": False}
    else:
        letters = [*map(chr, range(33, 127)), space, newline, *(f"<0x{n:02X}>" for n in range(256))]
        splitter = {"type": "Metaspace", "replacement": space, "prepend_scheme": "first"}
        splitter["split"] = False
        steps = [{"type": "Replace", "pattern": {"String": space}, "content": " "}]
        steps += [{"type": "ByteFallback"}, {"type": "Fuse"}]
        steps += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}]
        decoder = {"type": "Sequence", "decoders": steps}
    merges = [(newline, newline), (newline, "H"), (space, "H"), ("t", "h"), ("th", "e"), ("e", "l")]
    pieces = [*letters, *map("".join, merges)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    special = list(dict.fromkeys([*SPECIAL, *more]))
    added = [
        flags | {"id": number, "content": token, "special": token in special}
        for number, token in enumerate(special + ORDINARY, len(pieces))
    ]
    model = {"type": "BPE", "vocab": {piece: number for number, piece in enumerate(pieces)}}
    model |= {"merges": list(map(" ".join, merges)), "byte_fallback": kind != "bytes"}
    parts = {"version": "1.0", "added_tokens": added, "model": model, "normalizer": None}
    parts |= {"pre_tokenizer": splitter, "decoder": decoder, "post_processor": None}
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(parts))
    settings = {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if source:
        (folder / "chat_template.jinja").write_text(source)
    return folder


@pytest.fixture
def chat(store, tmp_path):
    def convert(rows, source="chatml with tools", marks=False, kind="bytes", **options):
        folder = write_tokenizer(tmp_path / "tokenizer", template(source, marks), kind)
        options = {"chat": "messages", "special_tokens": "parse", "workers": 0} | options
        return store(rows, tokenizer=folder, **options)

    return convert


def answers(row, tokenizer):
    decode = TokenizerFiles(tokenizer).model().decode
    runs = itertools.groupby(
        zip(row["tokens"].tolist(), row["assistant"], strict=True), lambda p: p[1]
    )
    return [decode([token for token, _ in run]) for is_answer, run in runs if is_answer]


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def shown_by(style):
    """The rows that a template can show. It refuses the others."""
    source = TEMPLATES[style]
    lost = {8, 9} if "tool_calls |" not in source and ".function" not in source else set()
    lost |= {8} if "reasoning_content" not in source else set()
    lost |= {1} if "system in the last" in style else set()
    lost |= {3} if "reasoning" in style else set()
    return [row for number, row in enumerate(ROWS) if number not in lost]


@pytest.mark.parametrize("style", TEMPLATES)
def test_what_a_template_would_lose_is_refused(chat, style):
    for row in (row for row in ROWS if row not in shown_by(style)):
        with pytest.raises(jf.InputError, match=r"would lose the \w+ of message \d.*chat template"):
            chat([row], style)
    assert (
        chat(shown_by(style), style).fingerprint == chat(shown_by(style), style, True).fingerprint
    )


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize("style", TEMPLATES)
def test_tokens_and_masks_are_those_of_transformers(chat, transformers, tmp_path, style, kind):
    rows = shown_by(style)
    found = [list(chat(rows, style, marks, kind)) for marks in (False, True)]
    oracle = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "tokenizer")
    for row, unmarked, marked in zip(rows, *found, strict=True):
        expected = oracle.apply_chat_template(
            row["messages"], row["tools"], return_dict=True, return_assistant_tokens_mask=True
        )
        for each in (unmarked, marked):
            assert each["tokens"].tolist() == expected["input_ids"]
            assert each["assistant"].tolist() == expected["assistant_masks"], row


@pytest.fixture(scope="module")
def smol(gpt2_file):  # which skips without the hub
    return SMOL


def test_a_real_template_by_name(store, smol, caplog):
    rows = [{"n": n, "messages": row["messages"]} for n, row in enumerate(ROWS[:5])]
    data = store(rows, tokenizer=smol, chat="messages", special_tokens="parse")
    assert list(data.schema) == ["n", "tokens", "assistant"]
    assert answers(data[1], smol) == ["the same<|im_end|>"] * 2
    assert answers(data[4], smol) == ["c<|im_end|>\n<|eot|></s>d<|im_end|>", "f<|im_end|>"]
    assert not caplog.text
    row = data[:1].pack(64, mode="whole", targets=True, mask="assistant")[0]
    decode = TokenizerFiles(smol).model().decode
    assert decode(row["targets"][row["loss_mask"]].tolist()) == "Hello<|im_end|>"


def test_a_real_tokenizer_agrees_with_transformers(store, smol, transformers):
    oracle = transformers.AutoTokenizer.from_pretrained(smol)
    for row, found in zip(
        ROWS[:8],
        store(ROWS[:8], tokenizer=smol, chat="messages", special_tokens="parse"),
        strict=True,
    ):
        expected = oracle.apply_chat_template(row["messages"], return_dict=True)["input_ids"]
        assert found["tokens"].tolist() == expected


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_plain_special_tokens_cannot_forge_a_turn(chat, tmp_path, kind):
    parsed, plain = (chat(ROWS[:8], kind=kind, special_tokens=way) for way in ("parse", "plain"))
    with pytest.raises(jf.InputError, match=r"row 4.*control token <\|im_end\|>"):
        chat(ROWS[:8], kind=kind, special_tokens=None)
    model = TokenizerFiles(tmp_path / "tokenizer").model()
    for number, (one, other) in enumerate(zip(parsed, plain, strict=True)):
        assert model.decode(one["tokens"].tolist()) == model.decode(other["tokens"].tolist())
        assert answers(one, tmp_path / "tokenizer") == answers(other, tmp_path / "tokenizer")
        assert np.array_equal(one["tokens"], other["tokens"]) == (number != 4)
    assert model.is_special[plain[4]["tokens"]].sum() == 2 * 4


def test_every_way_of_holding_messages_gives_the_same_records(chat, tmp_path):
    rows = [{"messages": row["messages"]} for row in ROWS[:8]]
    rows.append(
        {"messages": [*WITH_A_CALL[:1], WITH_A_CALL[1] | {"name": "only here"}, *WITH_A_CALL[2:3]]}
    )
    rows = json.loads(json.dumps(rows, sort_keys=True))  # as older versions of Arrow write them
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    as_text = [{"messages": json.dumps(row["messages"])} for row in rows]
    expected = list(chat(rows))
    for inputs in (tmp_path / "a.parquet", tmp_path / "a.jsonl", as_text):
        assert_same(list(chat(inputs)), expected)


LOOP = "{% for m in messages %}<|im_start|>{{ m.role }}\\n{{ m.content }}<|im_end|>{% endfor %}"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "has no chat template"),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\\n{% endfor %}", "special token"),
        (LOOP.replace("in messages", "in messages | reverse"), "a question and then its answer"),
        (LOOP.replace("in messages", "in messages[-2:]"), "row 0.*lose the text of message 0"),
        ("{{ messages | length }}" + LOOP, "row 0.*whichever messages follow"),
        ("{% if messages[2] %}{{ raise_exception('Too long') }}{% endif %}" + LOOP, "Too long"),
        ("{% for m in messages %}", "not valid Jinja"),
        ("{{ messages.append(1) }}" + LOOP, "SecurityError"),
        ("{{ strftime_now.__globals__.keys() }}" + LOOP, "SecurityError"),
        ("{% include 'tokenizer.json' %}" + LOOP, "no loader"),
    ],
)
def test_a_template_whose_answers_cannot_be_told_is_refused(chat, source, message):
    with pytest.raises(jf.InputError, match=message):
        chat(ROWS[1:2], source)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"conversation": talk("a", "b")}, "is missing.*chat"),
        ({"messages": "Hello"}, "not JSON"),
        ({"messages": []}, "no messages"),
        ({"messages": [{"who": "human", "value": "a"}]}, 'no "role"'),
        ({"messages": [*talk("a"), {"role": "bot", "content": "b"}]}, "role 'bot'"),
        ({"input": talk("a"), "messages": talk("a", "b")[1:]}, 'no question.*"prompt"'),
        ({"messages": talk("a", b"b")}, "holds a bytes"),
        ({"messages": talk("a")}, "no answer.*add_generation_prompt"),
        ({"messages": [{"role": "assistant", "text": "a"}]}, 'no "content"'),
        ({"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]}, "weight 0.5"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "args": {"a": 1}}]}]},
            'no "arguments".*args',
        ),
        ({"messages": talk([{"type": "image"}], "b")}, "lose the image of message 0"),
        ({"messages": talk("a", "b"), "assistant": "mine"}, "is there already"),
        ({"messages": talk(*"ab" * 1001)}, "more than 2,000 messages"),
    ],
)
def test_a_bad_conversation_is_named_or_skipped(chat, row, message):
    rows = [{"messages": talk("a", "b")}, row]
    with pytest.raises(jf.InputError, match=f"row 1.*{message}"):
        chat(rows)
    assert len(chat(rows, on_error="skip")) == 1


def test_another_template_is_another_run(tmp_path):
    def convert(style, **options):
        folder = write_tokenizer(tmp_path / "tokenizer", template(style))
        return jf.convert(
            tmp_path / "a.jsonl", tmp_path / "out", tokenizer=folder, chat="m", **options
        )

    (tmp_path / "a.jsonl").write_text(json.dumps({"m": talk("a", "b")}))
    assert convert("turns of a model").version == convert("turns of a model").version == 1
    with pytest.raises(jf.InputError, match="chat"):
        convert("chatml with tools")
    with pytest.raises(jf.InputError, match="bos_id has no use"):
        convert("turns of a model", bos_id="auto")


def test_an_append_must_have_the_template_of_the_dataset(chat, tmp_path):
    def append(answer, source, **settings):
        folder = write_tokenizer(tmp_path / "other", source)
        file = folder / "tokenizer_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | settings))
        rows = [{"messages": talk("a", answer)}]
        return jf.convert(rows, output, tokenizer=folder, chat="messages", mode="append")

    own, other = "a prompt that opens the reasoning", "turns of a model"
    output = f"{chat(ROWS[:1], own)}/.."
    assert len(append("b", template(own) + "\n", pad_token="<|end|>")) == 2
    for refused in (
        lambda: append("c", template(other)),
        lambda: append("c", template(own), eos_token="<|end|>"),
        lambda: jf.convert(chat(ROWS[:1], other), output, mode="append"),
    ):
        with pytest.raises(jf.InputError, match="another chat template"):
            refused()

    # Release 0.2.0 recorded no template.
    folder = open_store(str(jf.load(output)))
    versions = manifest.read(folder)
    for version in versions:
        del version.tokenizer["chat_template"]
    manifest.write(folder, versions)
    assert len(append("c", template(own))) == 3
    assert json.loads(folder.read(manifest.NAME))["format_version"] == 2


def test_the_token_that_ends_an_answer_is_learnt_whatever_the_marks_say(chat, tmp_path):
    source = LOOP.replace(
        "{{ m.content }}",
        "{% if m.role == 'user' %}{{ m.content }}{% else %}BEGIN{{ m.content }}END{% endif %}",
    )
    [row] = chat([{"messages": talk("a", "b")}], source, marks=True)
    assert answers(row, tmp_path / "tokenizer") == ["b<|im_end|>"]


def with_call(arguments, **more):
    call = {"type": "function", "function": {"name": "add", "arguments": arguments}}
    asked, answered = talk("Add", "Three")
    calling = {"role": "assistant", "content": "", "tool_calls": [call]}
    return [asked | more, calling, {"role": "tool", "content": "3"}, answered]


def test_each_dialect_gives_the_tokens_of_the_clean_form(chat):
    spec = {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}}}
    clean = {"messages": with_call({"a": 1}), "tools": [{"type": "function", "function": spec}]}
    said = {"human": "Add", "function_call": '{"name": "add", "arguments": {"a": 1}}'}
    said |= {"observation": "3", "gpt": "Three"}
    with_nulls = json.loads(json.dumps(clean["tools"]).replace('{"a":', '{"b": null, "a":'))
    for dialect in (
        {"messages": with_call('{"a":1}')},
        {"messages": with_call({"a": 1, "b": None}, tool_calls=None), "tools": with_nulls},
        {
            "messages": with_call(
                {"a": 1}, content=[{"type": "text", "text": t} for t in ("A", "dd")]
            )
        },
        {
            "messages": with_call(
                {"a": 1}, content=[{"type": "text", "value": "Add"}], loss_weight=0
            )
        },
        {
            "messages": [{"from": k, "value": v} for k, v in said.items()],
            "tools": json.dumps([spec]),
        },
    ):
        assert chat([clean | dialect]).fingerprint == chat([clean]).fingerprint, dialect
    meant = chat([clean | {"messages": with_call({"a": 1, "b": None})}])
    assert meant.fingerprint != chat([clean]).fingerprint


@pytest.mark.parametrize("marks", [False, True])
def test_weights_and_learn_choose_the_answers(chat, tmp_path, marks):
    def learnt(weights, **options):
        messages = talk(*"?a?b?c")
        for message, weight in zip(messages[1::2], weights, strict=True):
            message["weight"] = weight
        [row] = chat([{"messages": messages}], marks=marks, **options)
        return "".join(answer[0] for answer in answers(row, tmp_path / "tokenizer"))

    assert (learnt([1, 0, None]), learnt([1, 1, 1], learn="last")) == ("ac", "c")


def test_options_go_to_the_template_and_pairs_take_one_conversion(chat, tmp_path, capsys):
    source = "{{ style }}" + TEMPLATES["chatml with tools"]
    rows = [
        {"messages": talk("a")},
        {"messages": talk("a"), "chat_template_kwargs": {"style": "Y"}},
    ]
    data = chat(rows, source, chat_options={"style": "X", "add_generation_prompt": True})
    decode = TokenizerFiles(tmp_path / "tokenizer").model().decode
    prompt = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n"
    assert [decode(row["tokens"].tolist()) for row in data] == ["X" + prompt, "Y" + prompt]
    with pytest.raises(jf.InputError, match="takes no 'styles'. Did you mean 'style'"):
        chat(rows, source, chat_options={"styles": "X"})

    pair = {"prompt": talk("q"), "chosen": talk("q", "yes")[1:], "rejected": talk("q", "never")}
    (tmp_path / "pairs.jsonl").write_text(json.dumps(pair))
    flags = ["--chat", "chosen,rejected", "--learn", "last", "--chat-options", "style=X"]
    paths = [
        f"{tmp_path}/pairs.jsonl",
        "-o",
        f"{tmp_path}/out",
        f"--tokenizer={tmp_path}/tokenizer",
    ]
    assert main(["convert", *paths, *flags]) == 0
    capsys.readouterr()
    assert main(["head", f"{tmp_path}/out", "--full"]) == 0
    shown, page = json.loads(capsys.readouterr().out), str(jf.preview(jf.load(tmp_path / "out")))
    for field, answer in (("chosen", "yes"), ("rejected", "never")):
        assert (
            f"user\nq<|im_end|>\n<|im_start|>assistant\n[[{answer}<|im_end|>]]"
            in shown[f"{field}_text"]
        )
        assert f"[[{answer}<|im_end|>]]" in page


@pytest.mark.parametrize("change", ["trim", "e", "tojson(ensure_ascii=True)", "indent(2)"])
def test_a_template_may_trim_and_escape_but_not_cut(chat, change):
    rows = [{"messages": talk(' "Täglich" <b> & \\ \n mehr\n', "a", "中文\n字", "b")}]
    source = LOOP.replace("m.content", "m.content | CHANGE if m.role == 'user' else m.content")
    assert len(chat(rows, source.replace("CHANGE", change))) == 1
    with pytest.raises(jf.InputError, match="lose the text of message 0"):
        chat(rows, source.replace("CHANGE", "truncate(12)"))


def test_a_token_that_only_the_settings_add_is_one_id(store, tmp_path):
    size = TokenizerFiles(folder := write_tokenizer(tmp_path / "tokenizer", "")).model().size
    settings = {"eos_token": "</s>", "added_tokens_decoder": {size: {"content": "<new>"}}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert store([{"text": "<new>"}], tokenizer=folder)[0]["tokens"][:-1].tolist() == [size]


def test_a_tokenizer_that_was_saved_with_dropout_makes_every_merge(store, tmp_path):
    file = write_tokenizer(tmp_path / "tokenizer", "") / "tokenizer.json"
    file.write_text(file.read_text().replace('"type": "BPE"', '"type": "BPE", "dropout": 0.9'))
    assert len(store([{"text": "the" * 20}], tokenizer=file, eos_id=False)[0]["tokens"]) == 20


SHOW_CALLS = {"glm4moe", "gptoss", "llama3_1", "qwen2_5", "qwen3"}


def real_tokenizer(shared, folder, name):
    source = (shared / f"chat/templates/{name}.jinja").read_text()
    return write_tokenizer(folder, source, more=re.findall(r"<\|\w+\|>|<\w+_of_\w+>", source))


@pytest.mark.parametrize(
    "name", sorted(SHOW_CALLS | {"gemma3", "idefics3", "phi3_5", "qwen2_5_vl"})
)
def test_real_files_under_real_templates(shared, store, tmp_path, caplog, name):
    folder = real_tokenizer(shared, tmp_path / "tokenizer", name)
    data = store(shared / "chat/content_parts.jsonl", tokenizer=folder, chat="messages")
    [answer] = answers(data[0], folder)
    assert len(data) == 40 and "I assist you today?" in answer and "'type'" not in answer
    sides = ["chosen_messages", "rejected_messages"]
    assert len(store(shared / "chat/pairs.jsonl", tokenizer=folder, chat=sides)) == 10
    options = {"tokenizer": folder, "chat": "conversations"}
    if name in SHOW_CALLS:
        data = store(shared / "chat/sharegpt_tools.json", **options)
        _, call, final, *_ = answers(data[0], folder)
        assert "search_recipes" in call and "bell peppers" in call and "Casserole" not in call
        assert "I found two recipes" in final and len(data) == 40 and not caplog.text
    else:
        with pytest.raises(jf.InputError, match=r"lose the call of message 3 "):
            store(shared / "chat/sharegpt_tools.json", **options)


@pytest.mark.parametrize("name", ["glm4moe", "gptoss", "qwen3"])
def test_reasoning_on_calls_under_real_templates(shared, store, tmp_path, transformers, name):
    folder = real_tokenizer(shared, tmp_path / "tokenizer", name)
    oracle = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    call, result, final = WITH_A_CALL[1:]
    told = {"role": "assistant", "content": "Let me see", "tool_calls": [CALL]}
    for messages in (
        WITH_A_CALL[:2],
        WITH_A_CALL,
        WITH_A_CALL + talk("Thanks", "Welcome"),
        [WITH_A_CALL[0], told, result, call, result, final],
    ):
        messages = [{k: v for k, v in each.items() if v is not None} for each in messages]
        messages = [
            each | dict.fromkeys(["thinking", "reasoning_content"], why)
            if (why := each.get("reasoning_content") or each.get("reasoning"))
            else each
            for each in messages
        ]
        [row] = store([{"messages": messages}], tokenizer=folder, chat="messages")
        assert row["tokens"].tolist() == oracle.apply_chat_template(messages)["input_ids"]
        learnt = answers(row, folder)
        assert len(learnt) == sum(each["role"] == "assistant" for each in messages)
        assert "<é>" in learnt[0] and not re.search("Add them|Thanks|tool_response", str(learnt))


def test_a_template_that_takes_only_parts_gets_a_plain_text_as_one(
    shared, store, tmp_path, transformers
):
    folder = real_tokenizer(shared, tmp_path / "tokenizer", "idefics3")
    oracle = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    plain = talk("Name a tree.", "Birch.")
    parts = talk(*([{"type": "text", "text": each["content"]}] for each in plain))
    assert "Birch" not in oracle.apply_chat_template(plain, tokenize=False)
    for row in store([{"m": plain}, {"m": parts}], tokenizer=folder, chat="m"):
        assert row["tokens"].tolist() == oracle.apply_chat_template(parts)["input_ids"]
        assert answers(row, folder) == [" Birch.<end_of_utterance>"]


def test_answers_inside_a_shared_prompt_are_not_learnt(store, tmp_path):
    write_tokenizer(tmp_path / "tokenizer", template("chatml with tools"))
    pair = {"prompt": talk("q", "earlier", "r"), "chosen": talk("r", "yes")[1:]}
    data = store([pair], tokenizer=tmp_path / "tokenizer", chat=["chosen"])
    assert re.findall(r"\[\[(.*?)\]\]", str(jf.preview(data))) == ["yes<|im_end|>"]


def test_a_rows_system_and_prompt_lead_up_to_its_answer_in_every_dialect(chat):
    asked, answer = talk("q"), talk("q", "yes")[1:]
    rows = [
        {"messages": talk("q", "yes", system="S"), "system": "not this one"},
        {"messages": asked + answer},
        {"messages": asked + answer, "system": [{"type": "text", "text": "S"}]},
        {"messages": [{"from": "gpt", "value": "yes"}], "prompt": "q"},
        {"messages": [{"role": "system", "content": "S"}, *answer], "prompt": "q"},
        {"messages": json.dumps(answer), "prompt": json.dumps(asked)},
        {"messages": np.array(answer), "prompt": np.array(asked)},  # as pandas gives lists
    ]
    expected = chat([{"messages": talk("q", "yes", system="S")}])[0]["tokens"].tolist()
    for row in rows:
        assert chat([{"system": "S"} | row])[0]["tokens"].tolist() == expected, row


def test_learn_holds_where_a_template_has_its_own_name_for_the_assistant(chat, tmp_path):
    source = TEMPLATES["turns of a model"].replace("== 'assistant'", "in ['assistant', 'model']")
    messages = json.dumps(talk(*"?a?b")).replace("assistant", "model")
    [row] = chat([{"messages": messages}], source, marks=True, learn="last")
    assert answers(row, tmp_path / "tokenizer") == ["b<end_of_turn>"]


def test_an_empty_key_does_not_hide_its_other_name(chat):
    asked, calling = WITH_A_CALL[:2]
    empty = {"function_call": "", "reasoning_content": "", "reasoning": "I need a tool"}
    rows = [{"messages": [asked, calling]}, {"messages": [asked, calling | empty]}]
    clean, other = chat(rows, "reasoning only after the last question")
    assert_same(other, clean)
