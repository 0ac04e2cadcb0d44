"""Models for a target domain that start from what a source domain has taught."""

from fabnb.models.transfer.fine_tuning import INHERITING, fine_tune, frozen_for, inherit, pretrain
from fabnb.models.transfer.model import Transferred

__all__ = ["INHERITING", "Transferred", "fine_tune", "frozen_for", "inherit", "pretrain"]
