# Its TensorFlow settings must come before Keras here, as they do in the processes that tests start.
import fabnb.networks  # noqa: F401


def pytest_collection_modifyitems(items):
    """The pipeline's tests take the longest, so they start first."""
    items.sort(key=lambda item: item.path.name != "test_pipeline.py")
