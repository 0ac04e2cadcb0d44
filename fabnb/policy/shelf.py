# SHIM
from fabnb.policy.period import DAY, TrustedPeriod

Shelf = TrustedPeriod
__all__ = ["DAY", "Shelf"]
