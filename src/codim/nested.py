"""Settings in sections, as a flat list."""

from collections.abc import Iterator, Mapping
from typing import Any

Key = tuple[str, ...]


def leaves(settings: Mapping[str, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each value that is no section, with the names that lead to it."""
    for name, value in settings.items():
        yield from leaves(value, (*above, name)) if isinstance(value, Mapping) else [((*above, name), value)]
