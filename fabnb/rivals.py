"""A network beside its rivals: who is ahead, at what cost, and how much is the luck of a seed."""

from fabnb.evaluation.rivals import across_seeds, costs, folds_of_lots, standing

__all__ = ["across_seeds", "costs", "folds_of_lots", "standing"]
