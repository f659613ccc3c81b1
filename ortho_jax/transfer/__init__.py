"""Features from a trained network, classifiers on them, and scores that do not leak."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
