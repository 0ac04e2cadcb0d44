from fabnb.models.online.tracker import Tracker  # noqa # SHIM
