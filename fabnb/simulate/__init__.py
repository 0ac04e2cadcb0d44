"""Simulated fabs, whose planted mechanisms let answers be checked."""

from fabnb.simulate import deposition, prober
from fabnb.simulate.scenarios import mechanisms, write

__all__ = ["deposition", "mechanisms", "prober", "write"]
