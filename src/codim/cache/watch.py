"""See which of codim's and the user's code a process really runs, and which files the user's code reads."""

import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

import codim

_CODIM = f"{Path(codim.__file__).parent}{os.sep}"
_CACHE_VARIABLES = "XDG_CACHE_HOME", "MPLCONFIGDIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "HF_HOME"
_SYSTEM = (
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib")),
    *("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/"),
    *(f"{Path(folder).absolute()}/" for name in _CACHE_VARIABLES if (folder := os.environ.get(name))),
)
_MANAGED = {"site-packages", "dist-packages", "__pycache__", ".snakemake", ".cache", ".config"}


@cache
def is_users(file: str) -> bool:
    """Check that an absolute path is neither codim's, an installed library's, nor the system's."""
    return file.startswith(os.sep) and not file.startswith((_CODIM, *_SYSTEM)) and _MANAGED.isdisjoint(Path(file).parts)


class Watch:
    """An import finder that runs codim's and the user's modules from their source, and keeps it.

    Python would trust a `.pyc` file whose source has the same size and time, and so could run old code.
    """

    def __init__(self) -> None:
        self.sources: dict[Path, bytes] = {}
        self.check: Callable[[Path, bytes], None] = lambda path, source: None  # it may refuse a module
        self.read: set[Path] = set()
        self.written: set[Path] = set()

    @staticmethod
    def active() -> bool:
        return any(isinstance(finder, Watch) for finder in sys.meta_path)

    @contextmanager
    def imports(self) -> Iterator[None]:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            # Libraries import code that they generate, from temporary folders.
            importer = next(file for file in _callers() if "importlib" not in file and "pkgutil" not in file)
            asked = is_users(importer) or importer.startswith(_CODIM)
            if spec.origin.startswith(_CODIM) or (asked and is_users(spec.origin)):
                spec.loader = _FromSource(name, spec.origin, self)
        return spec

    def follow_files(self) -> None:
        """Note the files that are opened, from now until the process ends."""
        sys.addaudithook(self._note)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], str | os.PathLike):
            return
        path = Path(arguments[0]).absolute()
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self.written.add(path)
        elif is_users(str(path)) and path not in self.sources and path not in self.written and path.is_file():
            for file in _callers():
                if file.startswith("<frozen importlib") or file == f"{_CODIM}datasets/mnist.py":  # has checksums
                    return
                if Path(file) in self.sources and is_users(file):
                    self.read.add(path)


class _FromSource(SourceFileLoader):
    def __init__(self, name: str, path: str, watch: Watch) -> None:
        super().__init__(name, path)
        self.watch = watch

    def get_code(self, fullname: str) -> CodeType:
        source = self.watch.sources[Path(self.path)] = self.get_data(self.path)
        self.watch.check(Path(self.path), source)
        return compile(source, self.path, "exec", dont_inherit=True)

    def is_edited(self) -> bool:
        path = Path(self.path)
        return path.is_file() and path.read_bytes() != self.watch.sources.get(path)


def forget_edited_modules() -> None:
    """Have Python import the user's modules that a `Watch` ran again, if one of them has been edited since."""
    loaders = {name: getattr(module, "__dict__", {}).get("__loader__") for name, module in list(sys.modules.items())}
    users = {name: each for name, each in loaders.items() if isinstance(each, _FromSource) and is_users(each.path)}
    if any(each.is_edited() for each in users.values()):  # the others may hold what they took from it
        for name in users:
            del sys.modules[name]


def _callers() -> Iterator[str]:
    """The files of the running functions outside this one, innermost first."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_filename != __file__:
            yield frame.f_code.co_filename
        frame = frame.f_back
