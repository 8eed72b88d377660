"""The protocol of sources and views, of which a dataset is a tree.

A source holds records. A view says where its rows come from (`resolve`), and puts them together
from those reads (`assemble`). Explaining, naming a bad record and exclusions follow from `resolve`,
in `tracing.py`. Whatever a node need not provide has a default that is right, so leaving it out can
cost speed and nothing else.
"""

from __future__ import annotations

import abc
import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar, final

import numpy as np

from jaxfeed.datasets.core.batches import Batch, Row
from jaxfeed.datasets.core.request import Flags, Order, Request, Spans
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.errors import InputError
from jaxfeed.files.listing import Found
from jaxfeed.order.dealing import Slots, deal
from jaxfeed.order.extents import Extents
from jaxfeed.order.shuffles import shuffled
from jaxfeed.support.hashing import Ints, digest, subkeys

# Rows come one at a time where that saves memory: a large image is cropped before the next one
# is decoded. The reader turns either form into the other.
Values = Batch | Iterator[Row]

# In `Read.rows`, for what is read only as context, and so is not a record of any row.
NO_ROW = -1
# Reading and pickling take several of the 1,000 frames that Python allows for each view.
MOST_DEPTH = 100

_Kind = TypeVar("_Kind")


class Node:
    """A source or a view. It never changes, and it pickles."""

    spec: Spec
    # A hash of which rows there are, in which order.
    fingerprint: str
    # How the rows were chosen, in words. A state keeps it, to explain a mismatch.
    summary: str | None = None
    children: Sequence[Node] = ()
    depth = 0  # the most views on the way down to a source
    # A node that reads the rows of all children in one pass, by the same keys. Its errors name
    # the wrong records, so after one the children are read.
    joined: Node | None = None

    def keys_at(self, positions: Ints, passes: Ints, order: Order, slots: Slots | None) -> Ints:
        """The key at each position of a pass. Under "blocks", they are of one window."""
        if not order.shuffle:
            return positions
        places = deal(positions, passes, slots)
        return shuffled(order.shuffle, places, self.spec.rows, order.hash_keys("order", passes))

    @final
    def keys_of(self, indices: Ints) -> Ints:
        """The key of the row with each index."""
        if not self.spec.has_own_order:
            return indices
        return self.keys_at(indices, np.zeros_like(indices), Order(), None)

    def source_of(self, keys: Ints) -> Ints:
        """Each row's place in `spec.source_names`."""
        return np.zeros_like(keys)

    def with_only(self, names: tuple[str, ...]) -> Node | None:
        """The same rows with only these fields, if this node can then leave the others unread."""
        return None

    def with_files(self, names: Sequence[str]) -> Node:
        """The same rows, with these media fields left as files where that can be done."""
        return self

    def joined_with(self, others: Sequence[Node]) -> Node | None:
        """One node with the keys of all, end to end, if no row of theirs depends on its `Order`."""
        return None

    def lengths(self, field: str, keys: Ints, /) -> Ints | None:
        """The field's first axis in each of these rows, if that is known without reading them."""
        return None

    def extents(self, field: str) -> Extents | None:
        """Where the rows lie when `field` is put end to end, if that is known without a list."""
        return None


class Opening(NamedTuple):
    """The call that opened a source: `load` or `load_tokens`, its path, and its other arguments."""

    function: str
    path: str
    arguments: dict[str, Any]


class Source(Node, abc.ABC):
    """What holds records. A row's key is its record's number."""

    # The path or the name by which messages and `explain` refer to it.
    location: str
    # None if it cannot be opened again from a path.
    opening: Opening | None = None
    # Those that are read in place. Its fingerprint then holds only a sample of their records.
    files: Sequence[Found] = ()
    # The records that must never enter a batch, in ascending order.
    excluded: Ints = np.empty(0, np.int64)

    @abc.abstractmethod
    def read(self, request: Request) -> Values:
        """The requested records."""

    def read_spans(self, request: Request) -> Batch | None:
        """For each field of `request.spans`, the spans end to end, if they can be read alone.

        The batch is flat, and its keys are the names as given. A field's entries are in one array
        if the columns give them all one shape, and otherwise in a list.
        """
        return None

    def warm(self, request: Request) -> None:
        """Notes that these records will be read soon."""

    def expect_shuffle(self) -> None:
        """Notes that a run will read it shuffled, so that it can warn if that will be slow."""


@dataclass(slots=True)
class Read:
    """What a view needs from one of its children."""

    child: Node
    request: Request
    # For each row of `request`, the row of the view's own request that it becomes part of.
    # None if they are the same rows, in the same order.
    rows: Ints | None = None
    # It only says which records the rows stand for, and its values are never read.
    is_unused: bool = False
    # For each row of `request`, the time step within it at which a window lies.
    time_steps: Ints | None = None


class View(Node, abc.ABC):
    """What makes rows of the rows of its children. A subclass calls `__init__` last."""

    # Whether its rows hold the children's media unchanged, so that those may be left as files.
    passes_media_on = False
    # Whether `identity` holds the children's fingerprints. Some released views put them inside.
    has_children_in_identity = False

    def __init__(self, *children: Node) -> None:
        self.children, self.depth = children, 1 + max(child.depth for child in children)
        if self.depth > MOST_DEPTH:
            raise InputError(
                f"The dataset would be more than {MOST_DEPTH} steps deep. Instead of a loop that "
                "joins or changes it again and again, pass one list to concat, or use one map."
            )
        self.spec = self._whole_spec()

    @property
    def child(self) -> Node:
        """The only child, in a view that has one."""
        return self.children[0]

    @abc.abstractmethod
    def make_spec(self) -> Spec:
        """The spec, from those of `self.children`. `spec_over` gives the usual one."""

    def _whole_spec(self) -> Spec:
        return self.make_spec()

    @abc.abstractmethod
    def identity(self) -> Sequence[Any]:
        """The view's kind and every option that decides its rows, as JSON values or arrays.

        The fingerprint hashes these and the children's fingerprints.
        """

    @abc.abstractmethod
    def resolve(self, request: Request) -> Sequence[Read]:
        """What to read from the children for these rows. It reads nothing itself."""

    @abc.abstractmethod
    def assemble(self, request: Request) -> Values:
        """The requested rows. It reads from the children just what `resolve` says."""

    def assemble_batch(self, request: Request) -> Values:
        """`assemble`, where the rows are wanted as one batch and a view has a quicker way to it."""
        return self.assemble(request)

    def own_reads(self, request: Request) -> Sequence[Read]:
        """The reads of the one row of a child that each row stands for, and takes its source from.

        There are none if a row is made of several on equal terms, as a packed one is.
        """
        return self.resolve(request)[:1]

    def holder_of(self, field: str) -> int | None:
        """The child that holds this field as the view gives it, in the rows of the same indices.

        Lengths and spans of the field then come from there, so `resolve` must pass spans on.
        """
        return None

    def check_spans(self, request: Request, reads: Sequence[Read]) -> None:
        """Raises if the spans of these reads, of different children, do not belong together."""

    def passes_on(self, spans: Spans) -> bool:
        """Whether these spans are read from the children, and not cut from the view's own rows."""
        if self.spec.columns is None:
            return False
        return all(self.holder_of(name) is not None for name in spans.fields)

    def extents(self, field: str) -> Extents | None:
        holder = self.holder_of(field)
        return None if holder is None else self.children[holder].extents(field)

    def indices_holding(self, number: int, indices: Ints) -> Ints | None:
        """The rows that are made of these rows of child `number`, if that is quick to tell.

        It speeds up `Feed.find`, and is only for a view that has the usual `keys_at`.
        """
        return None

    def with_files(self, names: Sequence[str]) -> Node:
        if not self.passes_media_on:
            return self
        return self.with_children([child.with_files(names) for child in self.children])

    @functools.cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        if self.has_children_in_identity:
            return digest(*self.identity())
        return digest(*self.identity(), [child.fingerprint for child in self.children])

    @final
    def with_children(self, children: Sequence[Node]) -> Self:
        """The same view of children that have the same rows, with other fields or values."""
        changed = copy.copy(self)
        changed.children = tuple(children)
        changed.spec = changed._whole_spec()
        return changed

    @final
    def read_of(
        self,
        number: int,
        request: Request,
        indices: Ints,
        rows: Ints | None = None,
        used_before: Flags | bool = True,
    ) -> Read:
        """The read of the rows at `indices` of child `number`, for `rows` of `request`.

        A child's row may be part of several rows of a view. So that these do not share their
        random draws, each gets its own wherever `used_before` is True.
        """
        child = self.children[number]
        own = request if rows is None else request.take(rows)
        salts = own.draw_salts
        if salts is not None and child.spec.random_maps:
            fresh = subkeys(subkeys(salts, own.keys + 1), np.full_like(own.keys, number + 1))
            salts = np.where(used_before, fresh, salts)
        return Read(child, own._replace(keys=child.keys_of(indices), draw_salts=salts), rows)


class Selection(View):
    """A view each of whose rows is one row of one child, unchanged.

    The reader puts such rows together itself, and passes requests for lengths and spans down.
    """

    passes_media_on = True

    @final
    def assemble(self, request: Request) -> Values:
        raise TypeError("The reader assembles a selection.")

    @final
    def own_reads(self, request: Request) -> Sequence[Read]:
        return self.resolve(request)

    @final
    def passes_on(self, spans: Spans) -> bool:
        return True


class Transform(View):
    """A view with the rows, the order and the fingerprint of its one child, but other values."""

    # False for one that asks its source for less, so that the whole rows are not fetched ahead.
    reads_whole_rows = True

    def make_spec(self) -> Spec:
        return self.child.spec

    def _whole_spec(self) -> Spec:
        child, self.summary = self.child.spec, self.child.summary
        return self.make_spec().replace(
            rows=child.length, source_names=child.source_names, has_own_order=child.has_own_order
        )

    @final
    def identity(self) -> Sequence[Any]:
        return ()

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return self.child.fingerprint

    @final
    def resolve(self, request: Request) -> Sequence[Read]:
        return [Read(self.child, request, is_unused=not self.reads_whole_rows)]

    @final
    def keys_at(self, positions: Ints, passes: Ints, order: Order, slots: Slots | None) -> Ints:
        return self.child.keys_at(positions, passes, order, slots)

    @final
    def source_of(self, keys: Ints) -> Ints:
        return self.child.source_of(keys)

    def __init_subclass__(cls) -> None:
        # Otherwise a view that moves rows would get its child's fingerprint, with no error.
        if "resolve" in vars(cls):
            raise TypeError(f"{cls.__name__} chooses its rows, so make it a View or a Selection.")


def nodes_in(node: Node, kind: type[_Kind]) -> list[_Kind]:
    """The nodes of this kind in the tree, each before its children."""
    below = [inner for child in node.children for inner in nodes_in(child, kind)]
    return [node, *below] if isinstance(node, kind) else below


def below_transforms(node: Node) -> Node:
    """The node that decides which rows there are."""
    while isinstance(node, Transform):
        node = node.child
    return node


def join(nodes: Sequence[Node]) -> Node | None:
    """What a view may read in place of these children, whose keys it puts end to end."""
    # Where keys are not indices, a view above would count the rows in another order.
    first, *others = (node if node.spec.has_own_order else node.joined or node for node in nodes)
    return first.joined_with(others) if others else None
