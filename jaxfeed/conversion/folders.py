"""Works out what a set of files is: their format, splits and classes, and which are strays."""

from __future__ import annotations

import collections
import functools
import itertools
import logging
import os
import re
from collections.abc import Mapping, Sequence

from jaxfeed.conversion.formats import FORMATS, media
from jaxfeed.conversion.formats.base import Context, Format, Input, Options, Piece, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.errors import InputError
from jaxfeed.support import checks

_log = logging.getLogger("jaxfeed")

_SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval")
_BY_SUFFIX = {suffix: format for format in FORMATS.values() for suffix in format.suffixes}
_MEDIA = ("image", "audio")
_PAPERWORK = re.compile(
    r"(readme|licen[sc]e|copying|changelog|citation|notice|_success|_metadata|_common_metadata)(\W.*)?"
    r"|(dataset_infos?|metadata|manifest|config|stats|info|schema|index|sizes)\.json|.*_stats\.json",
    re.IGNORECASE,
)
_METADATA = re.compile(r"metadata\.(csv|tsv|jsonl|parquet)", re.IGNORECASE)


def detect(file: File) -> Format:
    """By content where that is certain, else by name, else by how the text looks."""
    named = _BY_SUFFIX.get(file.suffix)
    if named and named.name in _MEDIA:
        return named
    with read_errors(file.url):
        with file.open(buffer=512) as raw:
            head = raw.read(512)
        head = head if any(format.sniff(head) for format in FORMATS.values()) else file.head(4096)
    if found := next((format for format in FORMATS.values() if format.sniff(head)), named):
        return found
    if re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', head):
        return FORMATS["json"]
    if not file.suffix and b"\0" not in head:
        return FORMATS["text"]
    raise InputError(
        f"Cannot tell the format of {file.url}. Pass format: one of {checks.listing(FORMATS, 20)}."
    )


def of_files(files: Sequence[File], format: Format | None, options: Options) -> Input:
    """Exactly these files, in this order."""
    formats = [format or detect(file) for file in files]
    allowed = dict.fromkeys(option for each in formats for option in each.options)
    checks.known_keys(f"format_options for {formats[0].name}", options, allowed)

    def pieces(context: Context) -> list[Piece]:
        runs = itertools.groupby(zip(formats, files, strict=True), lambda pair: pair[0])
        return [
            p
            for each, run in runs
            for p in each.pieces([file for _, file in run], options, context)
        ]

    return Input.of_files(files, pieces)


def of_folder(
    root: str, files: Mapping[str, File], format: Format | None, options: Options
) -> dict[str | None, Input]:
    """`files` are all those below `root`, by relative name, in order."""
    given, (format, chosen) = format, _choose(root, files, format)
    metadata = (
        [name for name in files if _METADATA.fullmatch(files[name].name)]
        if format.name in _MEDIA
        else []
    )
    splits = _by_split(chosen, format.name not in _MEDIA)
    if format.name not in _MEDIA:
        inputs = {
            split: of_files([files[n] for n in names], given, options)
            for split, names in splits.items()
        }
    elif metadata:
        media_files = [files[name] for name in chosen]
        splits = _by_split(metadata, False)
        inputs = {
            s: _described(format, [files[n] for n in names], media_files, options)
            for s, names in splits.items()
        }
        splits[""] = chosen
    else:
        checks.known_keys(f"format_options for {format.name}", options, ())
        inputs = _classified(format, files, splits)
    used = {name for names in splits.values() for name in names}
    if strays := [name for name in files if name not in used]:
        _log.warning(
            f"Reading {root} as {format.name}, and leaving out {checks.listing(strays, 5)}."
        )
    return inputs


def _choose(
    root: str, files: Mapping[str, File], format: Format | None
) -> tuple[Format, list[str]]:
    names = [name for name, file in files.items() if not _PAPERWORK.fullmatch(file.name)] or list(
        files
    )
    if format:
        return format, [name for name in names if files[name].suffix in format.suffixes] or names
    kinds = collections.defaultdict(list)
    for name in names:
        if files[name].suffix in _BY_SUFFIX:
            kinds[_BY_SUFFIX[files[name].suffix].name].append(name)
    if not kinds:
        return detect(files[names[0]]), names
    sizes = {kind: sum(files[name].size for name in some) for kind, some in kinds.items()}
    main = max(sizes, key=lambda kind: sizes[kind])
    if {"json", "jsonl"} <= set(kinds) and main in ("json", "jsonl"):
        both = set(kinds["json"] + kinds["jsonl"])
        kinds[main] = [name for name in names if name in both]
        kinds.pop("json" if main == "jsonl" else "jsonl")

    def is_rival(kind: str) -> bool:
        if main in _MEDIA:
            return kind in _MEDIA and len(kinds[kind]) > len(kinds[main]) // 10
        return kind not in (*_MEDIA, "text") and main != "text"

    if main == "text" and len(others := [k for k in kinds if k not in (*_MEDIA, "text")]) == 1:
        main = others[0] if len(kinds["text"]) <= 2 else main  # notes beside a small table
    if rivals := [kind for kind in kinds if kind != main and is_rival(kind)]:
        raise InputError(
            f"{root} holds files of several formats: {kinds[main][0]} is {main}, and "
            f"{kinds[rivals[0]][0]} is {rivals[0]}. Choose with format, or with a glob."
        )
    return FORMATS[main], kinds[main]


def _by_split(names: list[str], in_file_names: bool) -> dict[str | None, list[str]]:
    """By folders such as train/ and test/, or by file names such as train-0.csv and test.csv."""
    in_folders = [name for name in names if "/" in name]
    tops = {name.split("/")[0] for name in in_folders}
    known = {top for top in tops if top.lower() in _SPLITS}
    splits: dict[str | None, list[str]] = collections.defaultdict(list)
    if known and (known == tops or any(top.lower() == "train" for top in known) and len(known) > 1):
        for name in in_folders:
            top = name.split("/")[0]
            splits[top.lower() if top in known else top].append(name)
        return dict(splits)
    for name in names if in_file_names else ():
        words = set(re.split(r"[^a-z]+", name.lower())) & set(_SPLITS)
        splits[words.pop() if len(words) == 1 else None].append(name)
    return dict(splits) if len(splits) > 1 and None not in splits else {None: names}


def _classified(
    format: Format, files: Mapping[str, File], splits: dict[str | None, list[str]]
) -> dict[str | None, Input]:
    classes, labelled = dict[str, str](), {}
    for split, names in splits.items():
        folders = [name.split("/")[bool(split) : -1] for name in names]
        # A folder that holds everything, such as images/, is not a class.
        shared = (
            len(os.path.commonprefix(folders))
            if len({tuple(f[:1]) for f in folders}) == 1 and not split
            else 0
        )
        inside = {
            name: folder[shared]
            for name, folder in zip(names, folders, strict=True)
            if len(folder) > shared
        }
        labelled[split] = len(inside) > len(names) // 2
        if labelled[split]:
            splits[split] = list(inside)
            classes |= {files[name].url: label for name, label in inside.items()}
    inputs = {}
    for split, names in splits.items():
        some = [files[name] for name in names]
        pieces = functools.partial(
            media.pieces, format.name, some, {}, classes=classes if labelled[split] else None
        )
        inputs[split] = Input.of_files(some, pieces)
    return inputs


def _described(format: Format, tables: list[File], files: list[File], options: Options) -> Input:
    rows = of_files(tables, None, options)
    files = [
        file for file in files if file.url.startswith(tuple(t.folder + "/" for t in tables))
    ] or files
    total = sum(file.size for file in files)

    def pieces(context: Context) -> list[Piece]:
        scale = total / max(1, rows.size)
        finer = context._replace(piece_bytes=max(1024, int(context.piece_bytes / max(1, scale))))
        return [
            media.Described(p, format.name, int(p.size * scale), total // len(files))
            for p in rows.pieces(finer)
        ]

    return Input.of_files([*tables, *files], pieces)
