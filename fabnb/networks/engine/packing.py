"""Named weights as one flat vector, on which Adam is a handful of operations."""

import math
from collections.abc import Callable

import numpy as np
from keras import ops

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.weights import Role, Weight
from fabnb.networks.spec import Weights


class Packing:
    """Where each of some weights lies in the vector: in the order of their names."""

    def __init__(self, variables: list[Weight]) -> None:
        self.variables = sorted(variables, key=lambda variable: variable.name)
        self.places: dict[str, slice] = {}
        self.size = 0
        for variable in self.variables:
            end = self.size + math.prod(variable.shape)
            self.places[variable.name] = slice(self.size, end)
            self.size = end

    def pack(self, weights: Weights) -> np.ndarray:
        """The frozen flags, which trained weights lack, are left at zero."""
        vector = np.zeros(self.size, "float32")
        for variable in self._stored_variables():
            demand = f"weight {variable.name!r} must have shape {tuple(variable.shape)}"
            if variable.name not in weights:
                raise ValueError(f"{demand}; it is missing")
            value = weights[variable.name]
            if value.shape != tuple(variable.shape):
                raise ValueError(f"{demand}; got {value.shape}")
            vector[self.places[variable.name]] = value.ravel()
        return vector

    def unpack(self, vector: np.ndarray) -> Weights:
        return {
            variable.name: vector[self.places[variable.name]].reshape(variable.shape).copy()
            for variable in self._stored_variables()
        }

    def ones_where(self, is_chosen: Callable[[Weight], bool]) -> np.ndarray:
        """A vector with ones over the chosen weights, and zeros over the rest."""
        vector = np.zeros(self.size, "float32")
        for variable in self.variables:
            vector[self.places[variable.name]] = is_chosen(variable)
        return vector

    def bind(self, vector: Tensor) -> list[tuple[Weight, Tensor]]:
        """Each variable with its part of a vector, as `keras.StatelessScope` takes them."""
        if not self.variables:
            return []
        starts = [place.start for place in self.places.values()]
        parts = ops.split(vector, starts[1:])
        return [
            (variable, part if variable.ndim == 1 else ops.reshape(part, variable.shape))
            for variable, part in zip(self.variables, parts, strict=True)
        ]

    def _stored_variables(self) -> list[Weight]:
        return [variable for variable in self.variables if variable.role is not Role.FROZEN_FLAG]
