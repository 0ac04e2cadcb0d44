"""Compiling, gradients and devices on JAX."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import jax
import numpy as np

from fabnb.networks.backend.tracing import TRACING, Tensor
from fabnb.networks.gpu_options import XlaOptions, gpu_options


def gpu_name() -> str | None:
    device = jax.devices()[0]
    return device.device_kind if device.platform == "gpu" else None


def full_precision() -> AbstractContextManager[Any]:
    """Within this, the calling thread's matrix products keep all 32 bits.

    A GPU rounds their inputs to three digits (TF32). A CPU does not, and asking there would
    only compile each function a second time.
    """
    if jax.default_backend() == "cpu":
        return nullcontext()
    return jax.default_matmul_precision("highest")


def tensor(array: Any) -> Tensor:
    return jax.device_put(np.asarray(array, "float32"))


def gradient(function: Callable[[Tensor], tuple[Tensor, Any]], at: Tensor) -> tuple[Tensor, Any]:
    """The gradient of `function`'s first result, and its second result."""
    return jax.grad(function, has_aux=True)(at)


def jit(function: Callable[..., Any], options: XlaOptions) -> Callable[..., Any]:
    """`jax.jit`, safe to call from several threads. `options` apply on a GPU."""

    def trace_in_turn(*arguments: Any) -> Any:
        with TRACING:
            return function(*arguments)

    if not gpu_name():
        return jax.jit(trace_in_turn)
    known = {name: value for name, value in options.items() if xla_accepts(name, value)}
    return jax.jit(trace_in_turn, compiler_options=known)


@cache
def xla_accepts(option: str, value: object) -> bool:
    """XLA renames and drops options between releases, and then refuses to compile with them."""
    try:
        jax.jit(lambda: 0, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


class Compiled:
    """A function that is compiled for each shape that it meets, so it needs no `signature`."""

    def __init__(self, function: Callable[..., Any], *signature: Any) -> None:
        self._jitted = jit(function, gpu_options())

    def __call__(self, *arguments: Any) -> Any:
        return self._jitted(*arguments)
