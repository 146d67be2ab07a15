"""The geometry of adversarial examples. Public names load on first use, so `import codim` is instant."""

import lazy_loader

from codim.cache.files import give_numba_a_cache

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
give_numba_a_cache()
