"""The numbering of unknowns that the iterations work in."""

from typing import NamedTuple

from pysolvers._types import Array


class Order(NamedTuple):
    """Inner unknown i is the user's unknown `rows[i]`. Vectors lie along the last axis."""

    rows: Array | None = None
    places: Array | None = None

    def inward(self, vectors: Array) -> Array:
        return vectors if self.rows is None else vectors.take(self.rows, axis=-1)

    def outward(self, vectors: Array) -> Array:
        return vectors if self.places is None else vectors.take(self.places, axis=-1)


AS_GIVEN = Order()
