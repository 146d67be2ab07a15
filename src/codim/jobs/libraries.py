"""The libraries that the warm process loads for its jobs. None is codim's or the user's, so no digest holds one."""

import gc
import mmap
import sys
from importlib import import_module

_ANY = "numpy.random", "h5py", "importlib.metadata", "logging", "threadpoolctl"
_NETWORKS = "torch", "numba"
_DRAWING = "pandas", "seaborn", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf"
_BY_STAGE = {"train": _NETWORKS, "attack": _NETWORKS, "evaluate": (*_NETWORKS, "pandas"), "figure": _DRAWING}
# Only some jobs need these. Torch's optimisers import the first.
_OTHERS = (
    *("torch._dynamo", "scipy.special", "scipy.spatial", "scipy.optimize", "scipy.integrate"),
    *("sklearn", "sklearn.ensemble", "sklearn.linear_model", "sklearn.pipeline", "jinja2"),
)
_ALL = tuple(dict.fromkeys((*_ANY, *_NETWORKS, *_DRAWING, *_OTHERS)))


class Libraries:
    """The libraries that a stage always needs, and those that one of its jobs has loaded before."""

    def __init__(self, stage: str) -> None:
        self.needed = mmap.mmap(-1, len(_ALL))  # a byte for each, in memory that the forked jobs share
        self.needed[:] = bytes(name in (*_ANY, *_BY_STAGE.get(stage, ())) for name in _ALL)

    def load(self) -> None:
        gc.disable()
        for name, needed in zip(_ALL, self.needed[:], strict=True):
            if needed and name not in sys.modules:
                library = import_module(name)
                if name == "numba":  # it sets itself up at its first call
                    library.njit(lambda: 0)()
        gc.freeze()  # or each job's collector would go through their objects, and so copy all their pages
        gc.enable()

    def note_loaded(self, inherited: set[str]) -> None:
        """Record, at a job's end, which libraries it loaded itself."""
        for index, name in enumerate(_ALL):
            if name in sys.modules and name not in inherited:
                self.needed[index] = True


def reseed() -> None:
    """Reseed NumPy and torch after a fork. Python and Numba do so themselves."""
    sys.modules["numpy.random"].seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
