# SHIM: import these from fabnb.read.
from fabnb.read.scoring import read_units
from fabnb.read.training import read_study

__all__ = ["read_study", "read_units"]
