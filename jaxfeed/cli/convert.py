"""Convert files to a dataset. Run it again to resume."""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import inspect
import json
import logging
import os
import re
import runpy
import shlex
import sys
from collections.abc import Iterator
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.convert import convert
from jaxfeed.conversion.finding import summary
from jaxfeed.conversion.finding.inputs import InputOptions, resolve
from jaxfeed.conversion.formats.registry import FOLDER_FORMATS, FORMATS
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.paths import location

_KINDS = "Text", "Bytes", "Json", "Audio", "Image", "Images", "Frames", "Video"
_TYPES = {name.lower(): getattr(fields, name)() for name in _KINDS}
_TYPES["raw_image"] = fields.Image(raw=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """A flag with the name of one of `convert`'s arguments is passed on to it."""
    add = parser.add_argument
    add_names = functools.partial(add, action="append", metavar="FIELD")
    add_pairs = functools.partial(add, action="append", default=[], metavar="KEY=VALUE")
    add(
        "inputs", nargs="+", metavar="INPUT", help="a file, folder, archive, glob, URL or tfds:NAME"
    )
    add("-o", "--output", help="a folder, gs:// or s3://")
    add("--dry-run", action="store_true", help="print how the input is read, and write nothing")
    formats = [*FORMATS, *FOLDER_FORMATS]
    add("--format", choices=formats, metavar="NAME", help="one of %(choices)s (default: detected)")
    add_pairs("--format-options", help="such as header=false, or a JSON object; repeatable")
    add("--split", help="the split to write, or to pick from an input that has several")
    add_pairs(
        "--splits",
        action="extend",
        nargs="+",
        metavar="NAME=GLOB",
        help="which files of the input folder are which split; repeatable, also for one NAME",
    )
    add_pairs(
        "--schema",
        metavar="FIELD=TYPE",
        help=f"{', '.join(_TYPES)}, label[cat,dog], int32 or float32[None,3]; repeatable",
    )
    add("--transform", metavar="MODULE:FUNCTION", help="for each row; MODULE may be a .py file")
    add(
        "--transform-version",
        metavar="TEXT",
        help="stands for the transform, so that a later run can resume, or need not compare rows",
    )
    add(
        "--segments",
        nargs="*",
        metavar="ROLE=COLUMN",
        help="store only the stretch of a recording that each row names; the roles are path, "
        "start, end and duration (default: their usual names); false stores whole recordings",
    )
    add("--tokenizer", help="a hub name, a tokenizer.json or a SentencePiece model")
    add_names("--text-field", help="the field to tokenize (default: text); repeatable, or as A,B")
    add("--bos-id", type=token_id, help="an id to put before each document, or auto")
    add("--eos-id", type=token_id, help="the end-of-text id, or false (default: the tokenizer's)")
    add(
        "--special-tokens",
        choices=["parse", "plain"],
        help="whether control tokens in a row's text become ids or stay text (default: refused)",
    )
    add_names("--chat", help="messages for the tokenizer's chat template; repeatable, or as A,B")
    add_pairs("--chat-options", help="such as add_generation_prompt=true, or JSON; repeatable")
    add("--learn", choices=["all", "last"], help="which answers the mask holds (default: all)")
    add("--shard-size", help="a shard ends at about this size (default: 256MB)")
    add("--shard-records", type=int, help="the most records in a shard")
    add("--compression", choices=["zstd"])
    add("--mode", choices=["create", "append", "overwrite"], help="(default: create)")
    add("--on-error", choices=["raise", "skip"], help="skip reports bad rows (default: raise)")
    add("--workers", type=int, help="processes (default: all cores)")
    engine = parser.add_mutually_exclusive_group().add_argument
    engine("--engine", choices=["local", "beam"], help="where the tasks run (default: local)")
    engine("--part", metavar="I/N", help="run part I (from 0) of N, and do not commit")
    engine("--commit", action="store_true", help="commit after all parts have ended")
    add("--beam-options", metavar="FLAGS", help='as in --beam-options="--runner=FlinkRunner"')
    parser.set_defaults(usage_error=parser.error)


def token_id(text: str) -> int | str:
    """argparse puts this function's name in its message."""
    words: dict[str, int | str] = {"auto": "auto", "false": False, "none": False}
    return words[text.lower()] if text.lower() in words else int(text)


def run(arguments: argparse.Namespace) -> None:
    if arguments.output is None and not arguments.dry_run:
        arguments.usage_error("the following arguments are required: -o/--output")
    taken = inspect.signature(convert).parameters
    options = {k: v for k, v in vars(arguments).items() if k in taken and v is not None}
    for name in {"text_field", "chat"} & options.keys():
        names = [each for given in options[name] for each in given.split(",")]
        options[name] = names[0] if len(names) == 1 else names
    options |= {
        "format_options": _pairs(
            "--format-options", arguments.format_options, has_json_values=True
        ),
        "chat_options": _pairs("--chat-options", arguments.chat_options, has_json_values=True),
        "splits": _splits(arguments.splits),
        "schema": {n: _field(kind) for n, kind in _pairs("--schema", arguments.schema).items()},
        "engine": _engine(arguments),
    }
    if arguments.segments is not None:
        is_off = arguments.segments == ["false"]
        options["segments"] = not is_off and _pairs("--segments", arguments.segments)
    if arguments.dry_run:
        return _dry_run(arguments, options["format_options"], options["splits"])
    if arguments.transform:
        options["transform"] = _function(arguments.transform)
    with _printed_summary():
        data = convert(**options)
    if arguments.part:
        print(
            f"Part {arguments.part} is done. "
            "When all are, run this with --commit instead of --part."
        )
    else:
        print(
            f"{data}: {len(data):,} records, version {data.version}, fingerprint {data.fingerprint}"
        )


def _dry_run(arguments: argparse.Namespace, format_options: dict[str, Any], splits: Any) -> None:
    if arguments.inputs[0].startswith("tfds:"):
        raise InputError(
            f"A dry run writes nothing, so it cannot prepare {arguments.inputs[0]}. "
            "Give the folder of a prepared dataset."
        )
    output = arguments.output and location("output", arguments.output)
    request = InputOptions(arguments.format, format_options, arguments.split, splits, output)
    reading = resolve(arguments.inputs, request)
    print(*summary.describe(reading, in_full=True), sep="\n")


@contextlib.contextmanager
def _printed_summary() -> Iterator[None]:
    logger, handler = logging.getLogger(summary.LOGGER), logging.StreamHandler(sys.stdout)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True


def _splits(given: list[str]) -> dict[str, list[Any]] | None:
    splits: dict[str, list[Any]] = {}
    for text in given:
        for name, globs in _pairs("--splits", [text]).items():
            splits.setdefault(name, []).extend(globs if isinstance(globs, list) else [globs])
    return splits or None


def _engine(arguments: argparse.Namespace) -> Any:
    if arguments.beam_options is not None and arguments.engine != "beam":
        raise InputError("--beam-options needs --engine beam.")
    if arguments.part:
        return f"part:{arguments.part}"
    if arguments.beam_options is None:
        return "commit" if arguments.commit else arguments.engine
    options = checks.optional("apache_beam.options.pipeline_options", "beam")
    return options.PipelineOptions(shlex.split(arguments.beam_options))


def _json_or_text(text: Any) -> Any:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text


def _pairs(flag: str, given: list[str], has_json_values: bool = False) -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for text in given:
        if not isinstance(new := _json_or_text(text), dict):
            if "=" not in text or text.startswith("{"):
                raise InputError(f"{flag} takes KEY=VALUE or a JSON object, not {text!r}.")
            key, value = text.split("=", 1)
            # Words for a missing value are spelled like JSON's own: null, NaN, -9.00.
            is_word = key == "missing" and not value.startswith(("[", '"'))
            new = {key: _json_or_text(value) if has_json_values and not is_word else value}
        if twice := pairs.keys() & new.keys():
            raise InputError(
                f"{flag} has {min(twice)} twice. Give it once, with a JSON list for several values."
            )
        pairs |= new
    return pairs


def _field(spec: Any) -> Any:
    if isinstance(spec, dict):
        return {name: _field(inner) for name, inner in spec.items()}
    name = str(spec).strip()
    if name.lower() in _TYPES:
        return _TYPES[name.lower()]
    if found := re.fullmatch(r"label\[(.*)\]", name, re.IGNORECASE):
        return fields.Label([item.strip() for item in found[1].split(",")])
    if found := re.fullmatch(r"(.*)\[((?:None|\d+|[, ])*)\]", name):
        sizes = re.findall(r"None|\d+", found[2])
        return fields.Array(found[1], [None if size == "None" else int(size) for size in sizes])
    return fields.Array(name)


def _function(name: str) -> Any:
    module, _, function = name.rpartition(":")
    if not module:
        raise InputError(f"--transform takes MODULE:FUNCTION or FILE.py:FUNCTION, not {name!r}.")
    try:
        if module.endswith(".py"):
            sys.path.append(os.path.dirname(os.path.abspath(module)))
            return runpy.run_path(module)[function]
        sys.path.append(os.getcwd())
        return getattr(importlib.import_module(module), function)
    except Exception as error:
        raise InputError(
            f"Cannot load the transform {name}: {type(error).__name__}: {error}"
        ) from error
