from fabnb._project.process import prepare_process

# Before Keras loads, so that tests compute what stages and the processes that tests start do.
prepare_process()

# These take the longest. They start first, so that both workers end at about the same time.
LONGEST_FIRST = ["pipeline", "upgrade", "month", "training", "estimators", "service", "release_2"]


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
