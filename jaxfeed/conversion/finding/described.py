"""Images or sounds with a table such as metadata.csv, whose rows name them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection
from typing import NamedTuple

from jaxfeed.conversion.finding import conventions
from jaxfeed.conversion.finding.base import JOIN_ALL, Folder, Reading, Splits
from jaxfeed.conversion.finding.splits import name_splits, split_folders
from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.formats.media import (
    Described,
    file_columns,
    named_url,
    root_of_names,
    unreadable_kind,
)
from jaxfeed.conversion.reading.archives import Member
from jaxfeed.conversion.reading.base import BadRow, Context, Input, Piece, parsed_rows, read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.support import checks
from jaxfeed.support.paths import is_url

_METADATA = re.compile(r"metadata\.(csv|tsv|jsonl|parquet)", re.IGNORECASE)


class _Named(NamedTuple):
    """The URLs of the files that a table names: in any column, and first in a row."""

    all: dict[str, None]
    first: dict[str, None]
    bad_rows: int


def read(folder: Folder) -> Reading | None:
    if folder.format and folder.format.name not in registry.MEDIA:
        return None
    tables = [name for name, file in folder.files.items() if _METADATA.fullmatch(file.name)]
    if not tables:
        return None
    media = {name: kind for name, file in folder.files.items() if (kind := _media_kind(file))}
    if not media and not folder.format:
        return None
    named = {name: _named_by(folder, folder.files[name]) for name in tables}
    if not any(each.all or each.bad_rows for each in named.values()):
        return None  # a table of something else. A broken one is reported with its first row.
    first = [url for each in named.values() for url in each.first]
    kinds = itertools.chain((_media_kind(File(url, 0, "")) for url in first), media.values())
    kind = next((each for each in kinds if each in registry.MEDIA), "image")
    kind = folder.format.name if folder.format else kind

    groups = name_splits(folder, tables, "")
    splits: Splits
    if None in groups and not folder.is_one_split and (rows := _splits_of_rows(folder, first)):
        splits = {s: _input(folder, kind, tables, named, rows[s], s == min(rows)) for s in rows}
    else:
        splits = {split: _input(folder, kind, some, named) for split, some in groups.items()}
    return Reading("media with metadata", splits, _unnamed(folder, named))


def _rows_of(folder: Folder, tables: list[File]) -> Input:
    own = ("file_name", "only_named")
    options = {key: value for key, value in folder.options.items() if key not in own}
    return registry.of_files(tables, None, options)


def _media_kind(file: File) -> str | None:
    format = registry.by_suffix(file)
    return format.name if format and format.name in registry.MEDIA else unreadable_kind(file)


def _named_by(folder: Folder, table: File) -> _Named:
    registry.refuse_pointers([table])
    every, first, bad_rows = dict[str, None](), dict[str, None](), 0
    source = _rows_of(folder, [table])
    with read_errors(table.url):
        for piece in source.pieces(Context.for_a_look(table)):
            for _, row, _ in parsed_rows(piece):
                bad_rows += isinstance(row, BadRow)
                values = [row[key] for key in file_columns(row) if row[key] is not None]
                urls = [named_url(table.folder, value) for value in values]
                every.update(dict.fromkeys(urls))
                first.update(dict.fromkeys(urls[:1]))
    return _Named(every, first, bad_rows)


def _splits_of_rows(folder: Folder, urls: list[str]) -> dict[str, set[str]]:
    """The files of each split, where one table names files in the folders of several."""
    names = [url.removeprefix(f"{folder.root}/") for url in urls]
    if not names or (found := split_folders(names)) is None:
        return {}
    depth, split_of = found
    groups: dict[str, set[str]] = {}
    for url, name in zip(urls, names, strict=True):
        folders = name.split("/")[depth:-1]
        if not folders or folders[0] not in split_of:
            raise InputError(
                f"The metadata in {folder.root} names files in the folders of splits, and also "
                f"{name!r} outside them. Move it, or pass {JOIN_ALL} to join all."
            )
        groups.setdefault(split_of[folders[0]], set()).add(url)
    return groups if len(groups) > 1 else {}


def _unnamed(folder: Folder, named: dict[str, _Named]) -> dict[str, str]:
    """The files that no row names. It raises unless the tables and the folder hold the same."""
    wanted = {url for each in named.values() for url in each.all}
    if not is_url(folder.root):  # a row with a URL is reported itself
        wanted = {url for url in wanted if "://" not in url}
    others = [n for n, file in folder.files.items() if file.url not in wanted and n not in named]
    left_out = folder.by_url(dict.fromkeys(others, "no metadata row names it"))
    if checks.flag("only_named", folder.options.get("only_named", False)):
        return left_out
    remedy = 'To read just the files that it names, pass format_options={"only_named": True}.'
    if outside := sorted(url for url in wanted if not url.startswith(f"{folder.root}/")):
        raise InputError(
            f"The metadata in {folder.root} names files outside that folder: "
            f"{checks.listing(outside, 3)}. {remedy}"
        )
    media = [name for name in others if _media_kind(folder.files[name])]
    data = [name for name in media if not conventions.is_named_as(conventions.ILLUSTRATION, name)]
    # A row that cannot be read, or whose file is not there, may be the one. It is reported itself.
    missing = wanted - {file.url for file in folder.files.values()}
    if len(data) > len(missing) + sum(each.bad_rows for each in named.values()):
        raise InputError(
            f"No row of the metadata in {folder.root} names {checks.listing(data, 3)}. {remedy}"
        )
    return left_out


def _is_among(urls: Collection[str], takes_bad_rows: bool, url: str | None) -> bool:
    return takes_bad_rows if url is None else url in urls


def _input(
    folder: Folder,
    kind: str,
    names: list[str],
    named: dict[str, _Named],
    only: set[str] | None = None,
    takes_bad_rows: bool = True,
) -> Input:
    """`only` keeps the rows of these files. A row that names none goes to one of the splits."""
    tables = folder.named(names)
    by_url = {file.url: file for file in folder.files.values()}
    of_other_splits = {u for name in names for u in named[name].first if only and u not in only}
    urls = dict.fromkeys(u for name in names for u in named[name].all if u not in of_other_splits)
    files = [file for url in urls if (file := by_url.get(url) or _find(url))]
    rows = _rows_of(folder, tables)
    total = sum(file.size for file in files)
    members = {file.url: file for file in files if isinstance(file, Member)}
    wanted = None if only is None else functools.partial(_is_among, only, takes_bad_rows)

    def pieces(context: Context) -> list[Piece]:
        scale = total / max(1, rows.size)
        finer = context._replace(piece_bytes=max(1024, int(context.piece_bytes / max(1, scale))))
        root = root_of_names(folder.options, context)
        mean = total // max(1, len(files))
        return [
            Described(piece, kind, int(piece.size * scale), mean, members, wanted, root)
            for piece in rows.pieces(finer)
        ]

    # Finished runs are recognised by the tables and all media beside them, named or not.
    media = [file for file in folder.files.values() if _media_kind(file) == kind]
    folders = tuple(f"{table.folder}/" for table in tables)
    beside = [file for file in media if file.url.startswith(folders)] or media
    source = Input.of_files([*tables, *beside], pieces)
    return dataclasses.replace(source, files=[*tables, *files], format=kind, size=total + rows.size)


def _find(url: str) -> File | None:
    """A named file that the folder's listing lacks. A missing one is reported with its row."""
    found = None if is_url(url) or "\0" in url else listing.find_file(url)
    return found and File(*found)
