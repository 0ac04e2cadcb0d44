"""The few operations that Keras has no backend-neutral form of.

`on_jax` and `on_tensorflow` define the same names, and Keras' backend decides which are used.
"""

from typing import TYPE_CHECKING

import keras

NAME = keras.backend.backend()
IS_JAX = NAME == "jax"

if TYPE_CHECKING or NAME == "tensorflow":
    from .on_tensorflow import Compiled, full_precision, gpu_name, gradient, tensor
elif IS_JAX:
    from .on_jax import Compiled, full_precision, gpu_name, gradient, tensor
else:
    raise ImportError(f"the backend must be tensorflow or jax, got {NAME!r}")

__all__ = ["IS_JAX", "NAME", "Compiled", "full_precision", "gpu_name", "gradient", "tensor"]
