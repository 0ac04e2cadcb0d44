"""Simulated fabs, whose planted mechanisms let answers be checked.

`UNTIDY_KINDS` names every kind of untidiness that `untidy` can switch on.
"""

from fabnb.simulate import deposition, prober
from fabnb.simulate.scenarios import mechanisms, write
from fabnb.simulate.untidy_lines import UNTIDY_KINDS, UntidyLine, untidy

__all__ = ["UNTIDY_KINDS", "UntidyLine", "deposition", "mechanisms", "prober", "untidy", "write"]
