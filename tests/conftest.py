from fabnb.networks import dedicate_process

# Before Keras loads, so that tests compute what stages and the processes that tests start do.
dedicate_process()


def pytest_collection_modifyitems(items):
    """The pipeline's tests take the longest, so they start first."""
    items.sort(key=lambda item: item.path.name != "test_pipeline.py")
