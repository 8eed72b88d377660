"""The public functions that make one dataset of several, or of Python objects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from numpy.typing import ArrayLike

from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.dataset import Dataset, dataset_of, node_of
from jaxfeed.datasets.sources.arrays import ArraySource
from jaxfeed.datasets.sources.objects import Indexable, Objects
from jaxfeed.datasets.views.buckets import Buckets
from jaxfeed.datasets.views.concat import Concat
from jaxfeed.datasets.views.mix import Interleave, Mix, Weights
from jaxfeed.datasets.views.relabel import with_joined_classes
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import Schema
from jaxfeed.schema.fitting import declared_columns


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The datasets one after the other. Under a shuffle they are one source.

    Args:
        datasets: One or more finite datasets. Where their dtypes differ, rows get one that
            holds them all. Labels with different classes are joined by name.

    Example:
        >>> jf.concat([numbers[:2], numbers[8:]]).column("x").tolist()
        [0, 1, 8, 9]
    """
    parts = [] if isinstance(datasets, Dataset | Mapping | str) else list(datasets)
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise InputError("concat takes a list of one or more datasets, as in concat([a, b]).")
    return dataset_of(Concat(with_joined_classes([node_of(part) for part in parts])))


def interleave(
    datasets: Mapping[str, Dataset], order: Literal["even", "round_robin"] = "even"
) -> Dataset:
    """Every row of every source exactly once per epoch.

    Args:
        datasets: Finite datasets by name.
        order: `"even"` spreads each source over the epoch. `"round_robin"` takes one row from
            each in turn, in the order given, until it is used up.

    Example:
        >>> jf.interleave({"a": numbers[:4], "b": numbers[8:]}).column("x").tolist()
        [0, 8, 1, 2, 9, 3]
    """
    return dataset_of(Interleave(_named_nodes("interleave", datasets), order))


def mix(
    datasets: Mapping[str, Dataset],
    weights: Weights | None = None,
    *,
    order: Literal["even", "shuffled"] = "even",
) -> Dataset:
    """Draws rows from the sources by weight, for ever. Each source cycles on its own.

    A mix has no length. Its `keep`, `map`, `random_map` and `pad` apply to each source.

    Args:
        datasets: Datasets or other mixes, by name.
        weights: A number from 0 up for each name; by default all are equal. It may also be a
            schedule of such dicts, keyed by the number of rows drawn from this mix.
        order: With `"even"` the sources take turns in a fixed pattern. `"shuffled"` permutes the
            turns by the feed's seed, so that which sources meet in a batch is not periodic.

    Example:
        >>> data = jf.mix({"a": numbers[:5], "b": numbers[9:]}, {"a": 3, "b": 1})
        >>> jf.Feed(data, 8).batch_at(0)["x"].tolist()
        [0, 1, 9, 2, 3, 4, 9, 0]
    """
    return dataset_of(Mix(_named_nodes("mix", datasets), weights, order))


def buckets(
    datasets: Mapping[str, Dataset],
    cost: Mapping[str, float] | None = None,
    multiple: int | None = None,
) -> Dataset:
    """A finite dataset of which each batch comes from one of these, so that shapes can differ.

    The feed's `batch_size` is that of the costliest bucket, and the others get as many rows as
    cost the same. Each row comes once per epoch, and every host has the same shape at each step.
    Each bucket's last batch is padded or dropped, also with `repeat`. Only maps, `keep`, `pad` and
    `exclude` can follow; to bucket several sources, interleave them first.

    Args:
        datasets: Finite datasets by name.
        cost: What a row of each one costs, such as its length. By default all are equal.
        multiple: The other buckets' batch sizes are rounded down to a multiple of this, by default
            of `batch_size`. It must divide evenly among the hosts or devices.

    Example:
        >>> parts = {"small": numbers[:8], "large": numbers[8:]}
        >>> data = jf.buckets(parts, cost={"small": 1, "large": 2})
        >>> [batch["x"].tolist() for batch in jf.Feed(data, 2)]
        [[0, 1, 2, 3], [8, 9], [4, 5, 6, 7]]
    """
    return dataset_of(Buckets(_named_nodes("buckets", datasets), cost, multiple))


def _named_nodes(caller: str, datasets: Mapping[str, Dataset]) -> dict[str, Node]:
    if not isinstance(datasets, Mapping) or not datasets:
        raise InputError(f'{caller} takes named datasets, as in {caller}({{"a": a, "b": b}}).')
    for name, data in datasets.items():
        if not isinstance(name, str) or not name or "/" in name:
            raise InputError(f'A source needs a name that is text without "/", not {name!r}.')
        if not isinstance(data, Dataset):
            raise InputError(
                f"Source {name!r} is a {type(data).__name__}, not a dataset. "
                "Open it with jaxfeed.load or jaxfeed.from_source."
            )
    nodes = with_joined_classes([node_of(data) for data in datasets.values()])
    return dict(zip(datasets, nodes, strict=True))


def from_arrays(arrays: Mapping[str, Any], name: str = "arrays") -> Dataset:
    """A dataset of arrays whose first axis counts rows. They are read in place, and not copied.

    Its fingerprint comes from their shapes and 64 of their rows. Do not change them while it is in
    use. Workers get the path of an array that is in a file.

    Args:
        arrays: By field name: NumPy arrays, memory maps, Zarr or HDF5 arrays, or dicts of those.
        name: Stands for the data in messages.

    Example:
        >>> data = jf.from_arrays({"image": np.zeros((6, 8, 8), "uint8"), "label": np.arange(6)})
        >>> len(data), data.schema["image"], int(data[4]["label"])
        (6, Array('uint8', (8, 8)), 4)
    """
    return dataset_of(ArraySource(arrays, name))


def from_source(
    source: Indexable,
    name: str,
    *,
    schema: Schema | None = None,
    lengths: Mapping[str, ArrayLike] | None = None,
) -> Dataset:
    """A dataset of Python objects, which are read as they are needed.

    Args:
        source: Anything with `__len__` and a `__getitem__` that gives dicts.
        name: Stands for the content. A restore checks only this and the length, so change the
            name when the content changes.
        schema: The type of every field, from `jaxfeed.fields`, as for `Dataset.map`.
        lengths: For some fields, their length in each record, as in `{"tokens": array}`. `pack`
            then needs no scan. A record of another length is an error when it is read.

    Example:
        >>> jf.from_source([{"text": "a"}, {"text": "b"}], "letters")[1]
        {'text': 'b'}
    """
    is_indexable = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if not is_indexable or isinstance(source, str | dict):
        raise InputError(
            f"from_source needs a sequence of dicts, not a {type(source).__name__}. "
            "Pass a dict of arrays to jaxfeed.from_arrays, an iterable to convert, and a path to "
            "load."
        )
    if not isinstance(name, str) or not name:
        raise InputError(f"from_source needs a name for the data, not {name!r}.")
    if isinstance(source, Dataset) and node_of(source).spec.random_maps:
        raise InputError(
            "from_source would give this dataset's random_map the same draws in every epoch. "
            "Use the dataset as it is, or put random_map after from_source."
        )
    return dataset_of(Objects(source, name, declared_columns(schema), lengths))
