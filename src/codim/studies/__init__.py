"""The same study on a user's own data and model."""

from codim.files import give_numba_a_cache

give_numba_a_cache()
