"""Which file of an IDX folder holds what."""

from pathlib import Path

from codim.errors import UserError


def idx_files(folder: Path) -> dict[str, Path]:
    """The files for `x_train`, `y_train`, `x_test` and `y_test`, of those that are there."""
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        name = file.name.lower()
        if file.is_file() and "idx" in name and ("images" in name or "labels" in name):
            part = "test" if "t10k" in name or "test" in name else "train"
            earlier = files.setdefault(f"{'x' if 'images' in name else 'y'}_{part}", file)
            if file not in (earlier, earlier.with_name(f"{earlier.name}.gz")):
                raise UserError(f"{folder} holds both {earlier.name} and {file.name}: keep one dataset a folder.")
    return dict(sorted(files.items()))
