"""Finds files of tokens that jaxfeed did not write, and reads their headers."""

from __future__ import annotations

import functools
import io
import math
import os
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.files.listing import Found
from jaxfeed.files.stores import open_store
from jaxfeed.storage.foreign import megatron
from jaxfeed.support import checks
from jaxfeed.support.paths import expand_braces, is_pattern, is_url, is_web
from jaxfeed.support.split_words import check_one_split
from jaxfeed.workers.threads import concurrently

_HEAD_BYTES = 1024  # all of llm.c's header, and more than that of any .npy of integers
_LLM_C_DTYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}  # by magic number and version
_LARGEST_FILE = 2**40  # ranges of several files are sorted on one axis, this far apart
_OTHER_SUFFIXES = set(
    ".array_record .arrow .bz2 .csv .gz .h5 .json .jsonl .npz .parquet .pkl .pt .safetensors .tar "
    ".txt .xz .zip .zst".split()
)


@dataclass(frozen=True)
class TokenFile:
    """Tokens end to end. Without an index, the documents are all of one length."""

    data: Found
    dtype: np.dtype[Any]
    offset: int  # the byte at which the tokens start
    tokens: int
    documents: int = 1
    index: megatron.IndexHeader | None = None
    is_matrix: bool = False
    is_bare: bool = False  # only the user's word says which dtype it has


def find_token_files(path: str, dtype: np.dtype[Any] | None) -> list[TokenFile]:
    """The files that a path or a glob names. An index and its `.bin` count as one."""
    found = {file.url: file for file in _matches(path)}
    urls = list(dict.fromkeys(_data_url(url) for url in found))
    check_one_split(path, urls)
    if len(suffixes := sorted({os.path.splitext(url)[1] for url in urls})) > 1:
        if not all(suffix[1:].isdigit() for suffix in suffixes):
            raise InputError(
                f"{path} matches files that end in {checks.listing(suffixes)}. "
                'Choose one kind, as in "*.bin".'
            )
    files = concurrently(functools.partial(_examine, found, dtype), urls, 16)
    for file in files:
        if file.dtype != files[0].dtype:
            raise InputError(
                f"{files[0].data.url} holds {files[0].dtype}, but {file.data.url} holds "
                f"{file.dtype}. Load them apart, and join them with concat if they belong together."
            )
    if not any(file.tokens for file in files):
        raise InputError(f"{path} holds no tokens. Check that it was written completely.")
    return files


def _matches(path: str) -> list[Found]:
    has_wildcard = is_url(path) and "*" in path
    for url in [] if has_wildcard else [path, f"{path}.idx"]:
        if file := listing.find_optional_file(url):
            return [file]
    if is_web(path):  # a web server cannot be listed
        return concurrently(_existing, expand_braces(path), 16)
    if not has_wildcard and any(open_store(path).list()):
        raise InputError(
            f"{path} is a folder, whose files may be of several splits. "
            f'Choose some, as in "{path}/train*.bin".'
        )
    if files := listing.glob(path) if is_pattern(path) else []:
        return files
    raise InputError(f"No file matches {path}. Check the path.")


def _existing(url: str) -> Found:
    if file := listing.find_file(url):
        return file
    raise InputError(f"{url} does not exist. Check the path.")


def _data_url(url: str) -> str:
    return url.removesuffix(".idx") + ".bin" if url.endswith(".idx") else url


def _examine(found: dict[str, Found], dtype: np.dtype[Any] | None, url: str) -> TokenFile:
    data = found.get(url) or listing.find_file(url)
    if data is None:
        raise InputError(f"{url} is missing. A Megatron index needs its .bin beside it.")
    if data.size >= _LARGEST_FILE:
        raise InputError(f"{url} has 1 TiB or more. Write it as several smaller files.")
    index_url = url.removesuffix(".bin") + ".idx"
    index = None
    if url.endswith(".bin"):
        index = found.get(index_url) or listing.find_optional_file(index_url)
    if index:
        header = megatron.read_header(index)
        file = TokenFile(data, header.dtype, 0, header.tokens, header.documents, header)
    else:
        head = listing.read_bytes(data, 0, _HEAD_BYTES)
        file = _numpy(data, head) or _llm_c(data, head) or _bare(data, head, dtype)
    if dtype is not None and file.dtype.name != dtype.name:
        raise InputError(f"{url} says that it holds {file.dtype}, not {dtype}. Leave dtype out.")
    if (expected := file.offset + file.tokens * file.dtype.itemsize) != data.size:
        raise InputError(
            f"{url} has {data.size:,} bytes, but {index.name if index else 'its header'} describes "
            f"{file.tokens:,} tokens, which makes {expected:,}. Copy or write it again."
        )
    return file


def _numpy(data: Found, head: bytes) -> TokenFile | None:
    if not head.startswith(np.lib.format.MAGIC_PREFIX):
        return None
    stream = io.BytesIO(head)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, by_columns, dtype = np.lib.format.read_array_header_2_0(stream)
    except Exception as error:  # NumPy lets those of Python's parser through
        raise InputError(
            f"{data.url} has no sound .npy header: {error}. Copy or write it again."
        ) from error
    is_matrix = len(shape) == 2
    if dtype.kind not in "iu" or len(shape) not in (1, 2) or min(shape) < 0:
        raise InputError(
            f"{data.url} holds {dtype} of shape {shape}. Tokens are integers on one axis, or on "
            "two with a document in each row. `jaxfeed convert` reads other arrays."
        )
    if is_matrix and by_columns:
        raise InputError(
            f"{data.url} is stored by columns. Save it again after np.ascontiguousarray."
        )
    documents = shape[0] if is_matrix else 1
    return TokenFile(data, dtype, stream.tell(), math.prod(shape), documents, is_matrix=is_matrix)


def _llm_c(data: Found, head: bytes) -> TokenFile | None:
    magic, version, tokens = struct.unpack("<3I", head[:12].ljust(12, b"\0"))
    if (magic, version) in _LLM_C_DTYPES:
        return TokenFile(data, np.dtype(_LLM_C_DTYPES[magic, version]), _HEAD_BYTES, tokens)
    if magic in (known for known, _ in _LLM_C_DTYPES):
        raise InputError(
            f"{data.url} has llm.c's header in version {version}, which is unknown. "
            "Save its tokens with np.save."
        )
    return None


def _bare(data: Found, head: bytes, dtype: np.dtype[Any] | None) -> TokenFile:
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{data.url} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    if os.path.splitext(data.name)[1].lower() in _OTHER_SUFFIXES:
        raise InputError(
            f"{data.url} is not a plain file of tokens. Decompress it, or run `jaxfeed convert`."
        )
    if dtype is None:
        raise InputError(
            f"{data.url} has no header and no .idx beside it, so the width of its tokens is "
            'unknown. Pass the dtype that it was written in, such as dtype="uint16".'
        )
    if data.size % dtype.itemsize:
        raise InputError(
            f"{data.url} has {data.size:,} bytes, which is no whole number of {dtype} tokens. "
            "Check dtype, and that the file was copied completely."
        )
    return TokenFile(data, dtype, 0, data.size // dtype.itemsize, is_bare=True)
