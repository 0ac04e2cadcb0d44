"""Simulated fabs, whose planted mechanisms let answers be checked."""

from fabnb.simulate import prober
from fabnb.simulate.scenarios import write

__all__ = ["prober", "write"]
