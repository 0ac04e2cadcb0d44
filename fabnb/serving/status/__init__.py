"""How a model is doing in service: its logged decisions beside the results that came later."""

from fabnb.serving.status.summary import Status, status

__all__ = ["Status", "status"]
