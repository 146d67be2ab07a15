"""Compile kernels with Numba, and cache them for as long as all their sources stay the same."""

import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Decorate a function as `numba.njit(cache=True, nogil=True, **options)` does, but never run old code.

    Numba builds imported functions and constants into a kernel, yet its cache watches only the kernel's own file. It
    does name its entries after the function, so that name gets a checksum of the other files.
    """
    from numba import njit  # it takes 0.3 s to import

    def decorate(function: Function) -> Function:
        function.__qualname__ += f"_{_sources_checksum(function.__module__):08x}"
        return cast(Function, njit(cache=True, nogil=True, **options)(function))

    return decorate


@cache
def _sources_checksum(module: str) -> int:
    """The CRC of a module, of what it imports from its own package, and so on through modules with compiled code."""
    package, checksum, found = module.partition(".")[0], 0, [module]
    for name in found:
        source = Path(str(sys.modules[name].__file__)).read_text(encoding="utf-8")
        checksum = zlib.crc32(source.encode(), checksum)
        if "from numba" not in source and vars(sys.modules[name]).get("kernel") is not kernel:
            continue
        for home, names in _IMPORT.findall(source):
            for imported in (home, *(f"{home}.{word}" for word in re.findall(r"\w+", names))):
                if imported.startswith(f"{package}.") and imported in sys.modules and imported not in found:
                    found.append(imported)
    return checksum
