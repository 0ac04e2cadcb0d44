"""Wafer quality from tool logs. `docs/api.md` describes every public name."""

import lazy_loader

__version__ = "0.2.0"
# The names in `__init__.pyi` load on first use, so that importing fabnb is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
