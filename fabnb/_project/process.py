"""Settings that hold for a whole process, so only fabnb's own commands and stages make them."""

import gc
import os

from fabnb.networks import dedicate_process

OBJECTS_BETWEEN_COLLECTIONS = 100_000


def prepare_process() -> None:
    """Call this before any heavy library is imported, since they read their settings then."""
    # At Python's usual pace, collecting garbage takes a seventh of the time of a stage's imports.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    dedicate_process()
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # Or a kernel's unused debugger warns.
