"""List unused cache files, or remove them."""

import argparse
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--remove", action="store_true")
parser.add_argument("paths", nargs="*", type=Path)
arguments = parser.parse_args()
megabytes = sum(path.stat().st_size for path in arguments.paths) / 1e6
for path in arguments.paths:
    print(path)
    if arguments.remove:
        path.unlink()
outcome = "removed" if arguments.remove else "unused by this config; the target prune_remove deletes them"
print(f"{len(arguments.paths)} files, {megabytes:.0f} MB: {outcome}")
