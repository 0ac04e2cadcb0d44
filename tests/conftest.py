import os

from fabnb.networks import dedicate_process

# Tests compare layers with NumPy, and a GPU's usual matrix products keep only three digits.
os.environ |= {"NVIDIA_TF32_OVERRIDE": "0", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
# Before Keras loads, so that tests compute what stages and the processes that tests start do.
dedicate_process()


def pytest_collection_modifyitems(items):
    """The pipeline's tests take the longest, so they start first."""
    items.sort(key=lambda item: item.path.name != "test_pipeline.py")
