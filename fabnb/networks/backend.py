"""The few operations that Keras has no backend-neutral form of."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import keras
import numpy as np

Tensor = Any
CORES = os.cpu_count() or 1
IS_JAX = keras.backend.backend() == "jax"
# Keras layers keep state while they are traced, so only one thread may trace at a time.
TRACING = threading.RLock()

if IS_JAX:
    import jax
elif keras.backend.backend() == "tensorflow":
    import tensorflow as tf
    from tensorflow.python.eager.context import context

    # Rewriting these graphs takes half as long as tracing them, and they run no faster for it.
    UNOPTIMISED = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    UNOPTIMISED.graph_options.rewrite_options.disable_meta_optimizer = True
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
    return (jax.device_put if IS_JAX else tf.constant)(np.asarray(array, "float32"))


def gradient(function: Callable[[Tensor], tuple[Tensor, Any]], at: Tensor) -> tuple[Tensor, Any]:
    """The gradient of `function`'s first result, and its second result."""
    if IS_JAX:
        return jax.grad(function, has_aux=True)(at)
    with tf.GradientTape() as tape:
        tape.watch(at)
        value, extra = function(at)
    return tape.gradient(value, at), extra


def jit(function: Callable[..., Any], one_job: bool = True) -> Callable[..., Any]:
    """`jax.jit` without GPU autotuning, whose timed choice of kernels can differ on a rerun."""
    options = {
        "xla_gpu_autotune_level": 0,
        # Untuned, Triton's matrix products are the faster for one job and cuBLAS's for several.
        "xla_gpu_enable_triton_gemm": one_job,
        # Small tiles suit layers this narrow, and match what autotuning finds.
        "xla_gpu_override_gemm_autotuner": (
            "block_m:32 block_n:32 block_k:64 num_stages:4 num_warps:4 num_ctas:1"
        ),
        # No one kernel fills the device, so those that are independent run side by side.
        "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    }
    known = {name: value for name, value in options.items() if gpu_name() and _takes(name, value)}
    return jax.jit(function, compiler_options=known or None)


@cache
def _takes(option: str, value: object) -> bool:
    """XLA drops options between releases, and then refuses to compile with them."""
    try:
        jax.jit(lambda: 0, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiled(function: Callable[..., Any], *shapes: Any) -> Any:
    """Compiles a function of float32 arrays when it is first called. On TensorFlow one graph
    serves every `None` size. A list of shapes stands for a tuple of arrays."""
    if IS_JAX:

        def traced_alone(*arrays: Tensor) -> Any:
            # Full precision, so that a GPU predicts what a CPU does.
            with TRACING, jax.default_matmul_precision("highest"):
                return function(*arrays)

        return jit(traced_alone)
    traced = tf.function(function, _signature(list(shapes)), autograph=False)
    # Operations that run side by side can change the order of a sum, and so its last bit.
    executor = "" if gpu_name() else "SINGLE_THREADED_EXECUTOR"

    @cache
    def graph() -> Any:
        with TRACING:
            return traced.get_concrete_function()

    def with_own_options(*arrays: Tensor) -> Any:
        # Called flat, since TensorFlow's check of the arguments takes as long as a small network.
        run, flat = graph().inference_fn, [*tf.nest.flatten(arrays), *graph().captured_inputs]
        # The public switch for the optimiser is process-wide. This is for one call on one thread.
        with tf.experimental.function_executor_type(executor):
            context().function_call_options.config_proto_serialized = UNOPTIMISED
            return run.call_preflattened(flat)

    with_own_options.graph = graph  # type: ignore[attr-defined]
    return with_own_options


def _signature(shape: Any) -> Any:
    return tuple(map(_signature, shape)) if isinstance(shape, list) else tf.TensorSpec(shape)
