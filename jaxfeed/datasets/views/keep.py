"""Leaves fields out."""

from __future__ import annotations

from collections.abc import Sequence

from jaxfeed.datasets.batches import Row
from jaxfeed.datasets.nodes import Node, Part, Selection, Transform, Values
from jaxfeed.datasets.request import Request
from jaxfeed.datasets.schemas import rate_fields
from jaxfeed.datasets.spec import Spec
from jaxfeed.storage.columns import Columns
from jaxfeed.support import checks


def keep(node: Node, names: tuple[str, ...]) -> Node:
    """Only these fields. They are chosen as near to the sources as can be, so less is decoded."""
    if isinstance(node, Selection):
        return node.with_children([keep(child, names) for child in node.children])
    return node.with_only(names) or Keep(node, names)


def kept_columns(columns: Columns, names: Sequence[str]) -> Columns:
    """The columns among `names`. It raises for a name that is no field of the rows."""
    rates = rate_fields(columns)
    for name in names:
        if name not in columns and name not in rates:
            raise checks.no_field(name, [*columns, *rates])
    return {name: columns[name] for name in names if name in columns}


class Keep(Transform):
    def __init__(self, child: Node, names: Sequence[str]) -> None:
        self._names = list(names)
        # Audio brings its rate.
        rates = rate_fields(child.spec.columns or {})
        self._rates = [rate for rate in rates if rates[rate] in names and rate not in names]
        super().__init__(child)

    def make_spec(self) -> Spec:
        spec = self.children[0].spec
        columns = None if spec.columns is None else kept_columns(spec.columns, self._names)
        return spec.replace(columns=columns)

    def assemble(self, request: Request, parts: Sequence[Part]) -> Values:
        # The fields that are left out may be large, or not fit for a batch.
        if self.spec.columns is None or self.spec.decodes_media or self.spec.runs_user_code:
            return map(self._pick, parts[0].rows())
        return self._pick(parts[0].batch())

    def _pick(self, row: Row) -> Row:
        try:
            return {name: row[name] for name in self._names + self._rates}
        except KeyError as error:
            raise checks.no_field(error.args[0], row) from None
