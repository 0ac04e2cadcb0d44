"""Compiling, gradients and devices on TensorFlow."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from fabnb.networks.backend.tracing import TRACING, Tensor


def gpu_name() -> str | None:
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return None
    return tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU")


def full_precision() -> AbstractContextManager[Any]:
    """Within this, the calling thread's matrix products keep all 32 bits.

    A GPU rounds their inputs to three digits (TF32). TensorFlow's only switch for that is
    process-wide, so the work goes to the CPU instead.
    """
    return tf.device("CPU:0")


def tensor(array: Any) -> Tensor:
    return tf.constant(np.asarray(array, "float32"))


def gradient(function: Callable[[Tensor], tuple[Tensor, Any]], at: Tensor) -> tuple[Tensor, Any]:
    """The gradient of `function`'s first result, and its second result."""
    with tf.GradientTape() as tape:
        tape.watch(at)
        value, extra = function(at)
    return tape.gradient(value, at), extra


class Compiled:
    """A function of float32 tensors as a graph, which is traced on the first call.

    `signature` has a `keras.KerasTensor` in the place of each tensor among the arguments. One
    graph serves every size that is `None` there.
    """

    def __init__(self, function: Callable[..., Any], *signature: Any) -> None:
        self._function = function
        self._signature = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape), signature)
        self._traced = None
        # TensorFlow's optimiser would change the weights' last bits, and gains no speed here.
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self._config = config.SerializeToString()
        # Operations that run side by side can change the order of a sum, and so its last bit.
        self._executor = "" if gpu_name() else "SINGLE_THREADED_EXECUTOR"

    def traced(self) -> Any:
        """The `ConcreteFunction`."""
        if self._traced is None:
            with TRACING:
                self._traced = self._traced or self._trace()
        return self._traced

    def _trace(self) -> Any:
        function = tf.function(self._function, autograph=False)
        traced = function.get_concrete_function(*self._signature)
        traced.add_to_graph()  # So that it can be called by name.
        return traced

    def __call__(self, *arguments: Any) -> Any:
        traced = self.traced()
        # A plain call would obey the process's settings. This operation takes its own.
        outputs = tf.raw_ops.PartitionedCall(
            args=[*tf.nest.flatten(arguments), *traced.captured_inputs],
            Tout=[output.dtype for output in traced.outputs],
            f=tf.compat.v1.NameAttrList(name=traced.name),
            config_proto=self._config,
            executor_type=self._executor,
        )
        return tf.nest.pack_sequence_as(traced.structured_outputs, outputs)
