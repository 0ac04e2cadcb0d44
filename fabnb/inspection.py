"""A first look at a study: its gaps, its split, and which columns carry the signal."""

from fabnb.evaluation.importance import permutation_importance, tree_rules
from fabnb.evaluation.overview import missing_shares, split_summary

__all__ = ["missing_shares", "permutation_importance", "split_summary", "tree_rules"]
