"""Feeds from YAML files. A config names no code: every step in it is one of jaxfeed's own."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfeed import audio, image, video
from jaxfeed.datasets.combining import buckets, concat, from_arrays, interleave, mix
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import load, load_tokens
from jaxfeed.errors import InputError
from jaxfeed.feed.yaml_files import read_yaml
from jaxfeed.support import checks
from jaxfeed.support.paths import is_url, location

_FEED_KEYS = (
    *("data", "batch_size", "shuffle", "seed", "repeat", "remainder", "workers", "threads"),
    *("prefetch", "on_error", "max_errors", "on_change", "timeout", "check_hosts", "on_host"),
)


def _zip(datasets: Sequence[Dataset]) -> Dataset:
    if len(datasets) < 2:
        raise InputError("zip takes a list of two or more datasets.")
    return datasets[0].zip(*datasets[1:])


_COMBINERS: dict[str, Any] = {
    "concat": concat,
    "zip": _zip,
    "interleave": interleave,
    "mix": mix,
    "buckets": buckets,
}
_LOADERS: dict[str, Any] = {"path": load, "tokens": load_tokens}
_KINDS = {
    "path": ("split", "decode", "version", "cache_dir", "cache_size"),
    "tokens": ("dtype", "eos_id", "bos_id", "cache_dir", "cache_size"),
    "arrays": ("name",),
    "concat": (),
    "zip": (),
    "interleave": ("order",),
    "mix": ("weights", "order"),
    "buckets": ("cost", "multiple"),
}


def _slice(
    data: Dataset, start: int | None = None, stop: int | None = None, step: int | None = None
) -> Dataset:
    start, stop = (
        None if n is None else checks.integer(k, n, -(2**62))
        for k, n in (("start", start), ("stop", stop))
    )
    return data[start : stop : None if step is None else checks.integer("step", step, 1)]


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
        allowed = set(values) if isinstance(values, list) else {values}
        keep &= np.fromiter(
            (value in allowed for value in data.column(field).tolist()), bool, len(data)
        )
    for read, least, most in ((data.column, min, max), (data.lengths, min_length, max_length)):
        if (least, most) != (None, None):
            found = read(field)
            found = found.astype(np.float64) if found.dtype == object else found  # None fails both
            keep &= (found >= (-np.inf if least is None else least)) & (
                found <= (np.inf if most is None else most)
            )
    return data.select(keep)


# Each step's function takes the dataset first, or makes a transform for `map` or `random_map`.
_STEPS: dict[str, tuple[Callable[..., Any], str | None]] = {
    "keep": (
        lambda data, fields: data.keep(*([fields] if isinstance(fields, str) else fields)),
        None,
    ),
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
    config = read_yaml(file)
    checks.known_keys("Feed.from_config", overrides, [*_FEED_KEYS, "sharding", "host"])
    builder = _ConfigReader(file, reads=False)
    with builder.at(""):
        _check_keys(
            config, _FEED_KEYS, [key for key in ("data", "batch_size") if key not in overrides]
        )
    if "data" not in overrides:
        # Every misspelling is found first, since reading can be slow.
        builder.dataset(config["data"], "data")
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
            _check_keys(
                node, [*_KINDS, "steps", *(key for keys in _KINDS.values() for key in keys)]
            )
            if len(kinds := [kind for kind in _KINDS if kind in node]) != 1:
                raise InputError(f"a dataset needs exactly one of {checks.listing(_KINDS)}.")
            (kind,), steps = kinds, node.get("steps") or []
            _check_keys(node, [kind, *_KINDS[kind], "steps"])
            wanted = {"path": str, "tokens": str, "concat": list, "zip": list}.get(kind, dict)
            for key, value, form in ((kind, node[kind], wanted), ("steps", steps, list)):
                if not isinstance(value, form):
                    raise InputError(f"{key} must be a {form.__name__}, not {value!r}.")
        source, options = node[kind], {key: node[key] for key in _KINDS[kind] if key in node}
        if kind in ("concat", "zip"):
            source = [self.dataset(part, f"{place}.{kind}[{i}]") for i, part in enumerate(source)]
        elif kind not in (*_LOADERS, "arrays"):
            source = {
                name: self.dataset(part, f"{place}.{kind}.{name}") for name, part in source.items()
            }
        data = None
        with self.at(place):
            if self._reads and kind in _LOADERS:
                if options.get("cache_dir"):
                    options["cache_dir"] = self._resolve(options["cache_dir"])
                data = _LOADERS[kind](self._resolve(source), **options)
            elif self._reads and kind == "arrays":
                data = from_arrays({n: self._mapped(path) for n, path in source.items()}, **options)
            elif self._reads:
                data = _COMBINERS[kind](source, **options)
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
        return (
            path
            if is_url(path)
            else os.path.join(os.path.dirname(self._file), os.path.expanduser(path))
        )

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
        _check_keys(
            arguments,
            [p.name for p in parameters],
            [p.name for p in parameters if p.default is p.empty],
        )
        if not self._reads:
            return None
        if method:
            return getattr(data, method)(function(**arguments))
        return function(data, **arguments)
