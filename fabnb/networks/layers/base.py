"""What every layer shares."""

from typing import Any

import keras

type InputShape = tuple[Any, ...]  # Sizes, of which the first may be None.


class Layer(keras.layers.Layer):
    """A layer that names its weights and sublayers after itself.

    The constructor only stores its arguments, which is what lets Keras write `get_config`.
    `build` makes the weights, and makes and builds the sublayers.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)

    def part(self, name: str) -> str:
        """The full name for one of this layer's weights or sublayers."""
        return f"{self.name}.{name}"


def built[Built: Layer](layer: Built, *input_sizes: int) -> Built:
    """The layer with its weights made, for inputs of any number of rows by `input_sizes`."""
    layer.build((None, *input_sizes))
    return layer
