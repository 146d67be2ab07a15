"""List the unused cache files among those on the standard input, or with `--remove` delete them."""

import json
import sys
from pathlib import Path

from codim.cache import store

remove = "--remove" in sys.argv
paths = [path for path in map(Path, json.load(sys.stdin)) if store.wrote(path)]
megabytes = sum(path.stat().st_size for path in paths) / 1e6
for path in paths:
    print(path)
    if remove:
        path.unlink()
outcome = "removed" if remove else "unused by this config; the target prune_remove deletes them"
print(f"{len(paths)} files, {megabytes:.0f} MB: {outcome}")
