"""The few operations that Keras has no backend-neutral form of."""

import threading
from collections.abc import Callable
from typing import Any

import keras

Tensor = Any
IS_JAX = keras.backend.backend() == "jax"
# Keras layers keep state while they are traced, so only one thread may trace at a time.
TRACING = threading.RLock()

if IS_JAX:
    import jax
elif keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    tf.config.experimental.enable_op_determinism()
else:
    raise ImportError(f"the backend must be tensorflow or jax, got {keras.backend.backend()!r}")


def gpu_name() -> str | None:
    if IS_JAX:
        first = jax.devices()[0]
        return first.device_kind if first.platform == "gpu" else None
    for gpu in tf.config.get_visible_devices("GPU"):
        return tf.config.experimental.get_device_details(gpu).get("device_name", "GPU")
    return None


def tensor(array: Any) -> Tensor:
    return jax.device_put(array) if IS_JAX else tf.constant(array)


def gradient(function: Callable[[Tensor], tuple[Tensor, Any]], at: Tensor) -> tuple[Tensor, Any]:
    """The gradient of `function`'s first result, and its second result."""
    if IS_JAX:
        return jax.grad(function, has_aux=True)(at)
    with tf.GradientTape() as tape:
        tape.watch(at)
        value, extra = function(at)
    return tape.gradient(value, at), extra


def compiled(function: Callable[..., Any], *shapes: Any) -> Callable[..., Any]:
    """Compiles a function of float32 arrays. On TensorFlow one graph serves every `None` size."""
    if IS_JAX:

        def traced_alone(*arrays: Tensor) -> Any:
            with TRACING:
                return function(*arrays)

        return jax.jit(traced_alone)
    with TRACING:
        signature = [_signature(shape) for shape in shapes]
        return tf.function(function, signature, autograph=False).get_concrete_function()


def _signature(shape: Any) -> Any:
    """A list of shapes stands for a tuple of arrays."""
    return tuple(map(_signature, shape)) if isinstance(shape, list) else tf.TensorSpec(shape)
