"""Feeds from YAML files. A config names no code: every step in it is one of jaxfeed's own."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import yaml

from jaxfeed import audio, image, video
from jaxfeed.datasets.combining import buckets, concat, from_arrays, interleave, mix
from jaxfeed.datasets.core.request import Flags
from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.datasets.loading import load, load_tokens
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.paths import is_url, location

_MAX_BYTES = 1 << 20
_MAX_VALUES = 200_000  # with aliases written out
_MAX_DEPTH = 64
_TAG = "tag:yaml.org,2002:"

_FEED_KEYS = (
    *("data", "batch_size", "shuffle", "seed", "repeat", "remainder", "workers", "threads"),
    *("prefetch", "on_error", "max_errors", "on_change", "timeout", "check_hosts", "on_host"),
)


def _zip(datasets: Sequence[Dataset]) -> Dataset:
    if len(datasets) < 2:
        raise InputError("zip takes a list of two or more datasets.")
    return datasets[0].zip(*datasets[1:])


# For each key that makes a dataset: its function, the type of its value, and its other keys.
_KINDS: dict[str, tuple[Callable[..., Dataset], type, tuple[str, ...]]] = {
    "path": (load, str, ("split", "decode", "version", "cache_dir", "cache_size")),
    "tokens": (load_tokens, str, ("dtype", "eos_id", "bos_id", "cache_dir", "cache_size")),
    "arrays": (from_arrays, dict, ("name",)),
    "concat": (concat, list, ()),
    "zip": (_zip, list, ()),
    "interleave": (interleave, dict, ("order",)),
    "mix": (mix, dict, ("weights", "order")),
    "buckets": (buckets, dict, ("cost", "multiple")),
}
_DATASET_KEYS = [*_KINDS, "steps", *(key for _, _, keys in _KINDS.values() for key in keys)]


def _keep(data: Dataset, fields: str | Sequence[str]) -> Dataset:
    return data.keep(fields) if isinstance(fields, str) else data.keep(*fields)


def _slice(
    data: Dataset, start: int | None = None, stop: int | None = None, step: int | None = None
) -> Dataset:
    start = None if start is None else checks.integer("start", start, -(2**62))
    stop = None if stop is None else checks.integer("stop", stop, -(2**62))
    step = None if step is None else checks.integer("step", step, 1)
    return data[start:stop:step]


def _split(
    data: Dataset,
    fractions: Mapping[str, float],
    take: str,
    seed: int = 0,
    by: str | None = None,
    stratify: str | None = None,
    stable: bool = True,
) -> Dataset:
    parts = data.split(fractions, seed, by=by, stratify=stratify, stable=stable)
    return parts[checks.choice("take", take, list(parts))]


def _filter(
    data: Dataset,
    field: str,
    values: Sequence[Any] | None = None,
    min: float | None = None,
    max: float | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
) -> Dataset:
    keep = np.ones(len(data), bool)
    if (values, min, max, min_length, max_length) == (None,) * 5:
        raise InputError("filter needs values, min, max, min_length or max_length.")
    if values is not None:
        keep &= _is_among(data, field, values if isinstance(values, list) else [values])
    for read, least, most in ((data.column, min, max), (data.lengths, min_length, max_length)):
        if (least, most) != (None, None):
            found = read(field)
            found = found.astype(np.float64) if found.dtype == object else found  # None fails both
            keep &= found >= (-np.inf if least is None else least)
            keep &= found <= (np.inf if most is None else most)
    return data.select(keep)


def _is_among(data: Dataset, field: str, values: Sequence[Any]) -> Flags:
    """A label is among them by its number or by the name of its class."""
    column, found = node_of(data).spec.column(field), data.column(field).tolist()
    names = (column and getattr(column.type, "names", None)) or []
    allowed = {n for n, name in enumerate(names) if name in values} | (set(values) - set(names))
    are_texts = {isinstance(value, str) for value in found if value is not None}
    for value in allowed - {None}:
        if are_texts == {not isinstance(value, str)}:
            raise InputError(
                f"{value!r} cannot be a value of {field!r}, which holds the likes of "
                f"{checks.listing(names or found[:3], 3)}. Put text such as no or 010 in quotes."
            )
    return np.array([value in allowed for value in found], bool)


# Each step's function takes the dataset first, or makes a transform for `map` or `random_map`.
_STEPS: dict[str, tuple[Callable[..., Any], str | None]] = {
    "keep": (_keep, None),
    "slice": (_slice, None),
    "select": (lambda data, indices: data.select(indices), None),
    "filter": (_filter, None),
    "split": (_split, None),
    "repeat": (Dataset.repeat, None),
    "sample": (Dataset.sample, None),
    "with_index": (Dataset.with_index, None),
    "exclude": (Dataset.exclude, None),
    "windows": (Dataset.windows, None),
    "pad": (Dataset.pad, None),
    "pack": (Dataset.pack, None),
    "bucket": (Dataset.bucket, None),
    "image.resize": (image.resize, "map"),
    "image.center_crop": (image.center_crop, "map"),
    "image.random_resized_crop": (image.random_resized_crop, "random_map"),
    "video.random_clip": (video.random_clip, "random_map"),
    "video.clips": (video.clips, "map"),
    "audio.resample": (audio.resample, "map"),
    "audio.random_crop": (audio.random_crop, "random_map"),
}


def feed_arguments(path: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    file = location("The config", path)
    config, checker = _read_yaml(file), _ConfigReader(file, reads=False)
    checks.known_keys("Feed.from_config", overrides, [*_FEED_KEYS, "sharding", "host"])
    required = [key for key in ("data", "batch_size") if key not in overrides]
    with checker.at(""):
        _check_keys(config, _FEED_KEYS, required)
    if "data" not in overrides:
        # Every misspelling is found first, since reading can be slow.
        checker.dataset(config["data"], "data")
        config["data"] = _ConfigReader(file, reads=True).dataset(config["data"], "data")
    return dict(config) | dict(overrides)


def _check_keys(node: Any, allowed: Sequence[str], required: Sequence[str] = ()) -> None:
    if not isinstance(node, dict):
        raise InputError(f"expected keys such as {checks.listing(allowed, 3)}, but found {node!r}.")
    checks.known_keys("this", node, allowed)
    if missing := [key for key in required if key not in node]:
        raise InputError(f"the key {missing[0]!r} is missing.")


class _ConfigReader:
    """Without `reads`, it only checks the keys."""

    def __init__(self, file: str, reads: bool) -> None:
        self._file, self._reads = file, reads

    @contextlib.contextmanager
    def at(self, place: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError) as error:
            where = f"{self._file}, at {place}" if place else self._file
            raise InputError(f"{where}: {error}") from error

    def dataset(self, node: Any, place: str) -> Any:
        node = {"path": node} if isinstance(node, str) else node
        with self.at(place):
            _check_keys(node, _DATASET_KEYS)
            if len(kinds := [kind for kind in _KINDS if kind in node]) != 1:
                raise InputError(f"a dataset needs exactly one of {checks.listing(_KINDS)}.")
            (kind,), steps = kinds, node.get("steps") or []
            function, form, keys = _KINDS[kind]
            _check_keys(node, [kind, *keys, "steps"])
            for key, value, wanted in ((kind, node[kind], form), ("steps", steps, list)):
                if not isinstance(value, wanted):
                    raise InputError(f"{key} must be a {wanted.__name__}, not {value!r}.")
        source, options = node[kind], {key: node[key] for key in keys if key in node}
        if form is list:
            source = [self.dataset(part, f"{place}.{kind}[{i}]") for i, part in enumerate(source)]
        elif form is dict and kind != "arrays":
            source = {n: self.dataset(part, f"{place}.{kind}.{n}") for n, part in source.items()}
        data = None
        if self._reads:
            with self.at(place):
                if form is str:
                    source = self._resolve(source)
                elif kind == "arrays":
                    source = {name: self._mapped(path) for name, path in source.items()}
                if options.get("cache_dir"):
                    options["cache_dir"] = self._resolve(options["cache_dir"])
                data = function(source, **options)
        for number, step in enumerate(steps):
            with self.at(f"{place}.steps[{number}]"):
                data = self._step(data, {step: {}} if isinstance(step, str) else step)
        return data

    def _mapped(self, path: str) -> Any:
        try:
            return np.load(self._resolve(path), mmap_mode="r", allow_pickle=False)
        except OSError as error:
            raise InputError(f"Cannot open the array {path}: {error.strerror}.") from error

    def _resolve(self, path: str) -> str:
        if is_url(path):
            return path
        return os.path.join(os.path.dirname(self._file), os.path.expanduser(path))

    def _step(self, data: Any, step: Any) -> Any:
        _check_keys(step, list(_STEPS))
        if len(step) != 1:
            raise InputError('a step has one name; start each step with "- ".')
        ((name, given),) = step.items()
        function, method = _STEPS[name]
        parameters = list(inspect.signature(function).parameters.values())
        if method is None:
            del parameters[0]  # the dataset
        # `pack: 2048` is short for `pack: {length: 2048}`.
        arguments = {} if given is None else given
        if not isinstance(arguments, dict):
            arguments = {parameters[0].name: given}
        required = [each.name for each in parameters if each.default is each.empty]
        _check_keys(arguments, [each.name for each in parameters], required)
        if not self._reads:
            return None
        if method:
            return getattr(data, method)(function(**arguments))
        return function(data, **arguments)


class _Loader(yaml.SafeLoader):
    """Reads YAML as plain data, without YAML 1.1's surprises."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if key.tag == f"{_TAG}bool":  # a source may well be named "no"
                key.tag = f"{_TAG}str"
            if isinstance(key.value, str) and key.tag != f"{_TAG}merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: Any) -> Any:
        text = node.value.replace("_", "")
        base = 10 if text.lstrip("+-").isdigit() else 0  # 010 is ten
        return text if ":" in text else int(text, base)


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_integer)
_Loader.add_constructor(f"{_TAG}timestamp", lambda loader, node: node.value)
_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)
_Loader.add_implicit_resolver(f"{_TAG}int", re.compile(r"^0\d+$"), ["0"])


def _read_yaml(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from error
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path} is over the limit of {_MAX_BYTES:,} bytes for a config.")
    try:
        loader = _Loader(data.rstrip(b"\x1a"))
        node = loader.get_single_node()
        _check_size(node, path)
        return node and loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " The file has no-break spaces; make them plain ones." * (b"\xc2\xa0" in data)
        raise InputError(f"{path}{line}: this is not valid YAML: {error.problem}.{hint}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not valid YAML in UTF-8 or UTF-16: {reason}.") from None


def _check_size(root: Any, path: str) -> None:
    waiting, count = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        count += 1
        if count > _MAX_VALUES or depth > _MAX_DEPTH:
            raise InputError(
                f"{path} is over the limit of {_MAX_VALUES:,} values or {_MAX_DEPTH} levels."
            )
        if isinstance(node, yaml.MappingNode):
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
