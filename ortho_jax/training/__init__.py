"""Pre-training and fine-tuning from a config, and the exports that they leave."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
