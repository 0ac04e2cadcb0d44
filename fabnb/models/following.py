from fabnb.models.online.following import Follower  # noqa # SHIM
