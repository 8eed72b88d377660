"""`load` and `load_tokens`: they find out what is at a path, and open it."""

from __future__ import annotations

import functools
import os
from typing import Any

from numpy.typing import DTypeLike

from jaxfeed.datasets.core.nodes import Opening, Source
from jaxfeed.datasets.dataset import Dataset, dataset_of
from jaxfeed.datasets.saved_views import open_view, read_description
from jaxfeed.datasets.sources import foreign
from jaxfeed.datasets.sources.stored import Stored
from jaxfeed.datasets.sources.tokens import Tokens
from jaxfeed.errors import InputError
from jaxfeed.files.remote.cache import Cache
from jaxfeed.files.stores import open_store
from jaxfeed.storage.foreign.tfds_folder import TfdsFolder
from jaxfeed.storage.foreign.token_files import find_token_files
from jaxfeed.storage.format import manifest
from jaxfeed.support import checks
from jaxfeed.support.paths import is_pattern, is_url, location


def load(
    path: str | os.PathLike[str],
    split: str = "train",
    *,
    decode: bool = True,
    version: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
) -> Dataset:
    """Opens a jaxfeed folder, a saved view, a TFDS folder in ArrayRecord format, or such files.

    Args:
        path: A folder or a URL (`gs://`, `s3://`, `http(s)://`), or a glob of ArrayRecord files.
        split: The split to open.
        decode: If False, images and audio come as the bytes of their files.
        version: Pins a split that has been appended to. By default, the latest.
        cache_dir: A local folder in which to keep remote records.
        cache_size: The most that the cache may hold, in bytes or as in `"50GB"`.

    Example:
        >>> _ = jf.convert([{"x": 1}, {"x": 2}], "data/two")
        >>> len(jf.load("data/two"))
        2
    """
    root, decode = location("path", path), checks.flag("decode", decode)
    cache = Cache.create(cache_dir, cache_size)
    if is_url(root):
        cache.warn_if_unusable()
    source = _open_source(root, split, decode, cache, version)
    if source is not None:
        return dataset_of(source)
    saved = None if _names_files(root) else read_description(open_store(root))
    if saved is None:
        raise _nothing_there(root, split)
    if (split, version) != ("train", None):
        raise InputError(f"{root} is a saved view, which has no splits or versions. Pass neither.")
    return dataset_of(open_view(root, saved, cache, functools.partial(_reopen, decode, cache)))


def _names_files(root: str) -> bool:
    looks_like = ".array_record" in os.path.basename(root) or is_pattern(root)
    return looks_like and not os.path.isdir(root)


def _open_source(
    root: str,
    split: str,
    decode: bool,
    cache: Cache,
    version: int | None = None,
    fingerprint: str | None = None,
) -> Source | None:
    """The version with this number or else with this fingerprint; failing both, the latest."""
    folder = f"{root}/{split_name(split)}"
    versions = [] if _names_files(root) else manifest.read(open_store(folder))
    source: Source | None
    if versions:
        by_number = {stored.number: stored for stored in versions}
        matching = [stored.number for stored in versions if stored.fingerprint == fingerprint]
        number = max(matching or by_number)
        if version is not None:
            number = checks.integer("version", version, 1)
        if number not in by_number:
            raise InputError(
                f"{folder} has no version {number}, only {checks.listing(by_number)}. "
                "Appending keeps older versions; overwriting does not."
            )
        earlier = [stored for stored in versions if stored.number < number]
        source = Stored(folder, by_number[number], decode, cache, earlier)
    else:
        source = foreign.open_in_place(root, split, decode, cache)
        if source is not None and version is not None:
            raise InputError(f"{root} was not written by jaxfeed, so it has no version to pin.")
    if source is not None:
        source.opening = Opening("load", root, {"split": split, "decode": decode})
    return source


def _reopen(decode: bool, cache: Cache, opening: Opening, fingerprint: str) -> Source:
    """Opens a parent of a saved view."""
    function, path, arguments = opening
    if function == "load_tokens":
        return _open_tokens(path, cache, **arguments)
    split, decode = arguments["split"], decode and arguments["decode"]
    source = _open_source(path, split, decode, cache, fingerprint=fingerprint)
    if source is None:
        raise _nothing_there(path, split)
    return source


def load_tokens(
    path_or_glob: str | os.PathLike[str],
    *,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    bos_id: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
) -> Dataset:
    """Opens token files where they are. Each row is a document, with the field `tokens`.

    It reads Megatron's `.idx` with its `.bin`, a flat `.bin` (with llm.c's header, or bare), and
    `.npy`. A flat file is one document, and so is each row of a matrix. These files have no
    checksums, so damage to their tokens goes unnoticed.

    Args:
        path_or_glob: A file, a glob or Megatron's prefix, on a disk or at a URL.
        dtype: The type of the tokens of a bare file, such as `"uint16"`.
        eos_id: A packed row starts a new segment after each such token.
        bos_id: It starts one at each such token instead, as in the files of llm.c.
        cache_dir: A local folder in which to keep remote tokens.
        cache_size: The most that the cache may hold, in bytes or as in `"50GB"`.

    Example:
        >>> np.array([5, 6, 0, 7, 8, 9], "uint16").tofile("train.bin")
        >>> row = jf.load_tokens("train.bin", dtype="uint16", eos_id=0).pack(6)[0]
        >>> row["tokens"].tolist(), row["segment_ids"].tolist()
        ([5, 6, 0, 7, 8, 9], [1, 1, 1, 2, 2, 2])
    """
    path = location("path_or_glob", path_or_glob)
    cache = Cache.create(cache_dir, cache_size)
    if is_url(path):
        cache.warn_if_unusable()
    return dataset_of(_open_tokens(path, cache, dtype, eos_id, bos_id))


def _open_tokens(
    path: str, cache: Cache, dtype: DTypeLike | None, eos_id: int | None, bos_id: int | None = None
) -> Source:
    checked = None if dtype is None else checks.dtype("dtype", dtype, "iu")
    source = Tokens(path, find_token_files(path, checked), eos_id, bos_id, cache)
    arguments = {
        "dtype": None if checked is None else checked.str,
        "eos_id": None if eos_id is None else int(eos_id),
    }
    if bos_id is not None:
        arguments["bos_id"] = int(bos_id)
    source.opening = Opening("load_tokens", path, arguments)
    return source


def split_name(split: Any) -> str:
    if not isinstance(split, str) or not split or split[0] == "." or set(split) & set("/\\\0*?["):
        raise InputError(f'A split needs a plain name such as "train", not {split!r}.')
    return split


def splits_at(root: str) -> list[str]:
    store = open_store(root)
    names = sorted(store.list()[1])
    return [n for n in names if any(file.name == manifest.NAME for file in store.list(n)[0])]


def _nothing_there(root: str, split: str) -> InputError:
    store = open_store(root)
    files, folders = store.list()
    if splits := splits_at(root):
        return InputError(
            f"{root} has no split {split!r}.{checks.suggest(split, splits)} "
            f"It has {checks.listing(splits)}."
        )
    if split in folders and any(name.startswith(".jaxfeed") for name in store.list(split)[1]):
        return InputError(f"The conversion into {root} has not finished. Run it again.")
    if any(file.name == manifest.NAME for file in files):
        parent, name = root.rsplit("/", 1)
        return InputError(f"{root} is one split of a dataset. Load {parent} with split={name!r}.")
    if not files and not folders and (is_url(root) or not os.path.exists(root)):
        return InputError(f"There is no dataset at {root}: it does not exist. Check the path.")
    return InputError(f"{root} is not a dataset: it has no manifest. Run `jaxfeed convert` on it.")


def split_names(path: str) -> list[str]:
    """The splits that `load` can open there; just "train" where that cannot be listed."""
    root = location("path", path)
    if names := splits_at(root):
        return names
    is_folder = any(open_store(root).list()) or (is_url(root) and ".array_record" not in root)
    folder = TfdsFolder.find(root) if is_folder and not is_pattern(root) else None
    return list(folder.splits) if folder else ["train"]
