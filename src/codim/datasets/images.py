"""Read a folder of images, with a subfolder for each class."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from codim.datasets.folders import image_files
from codim.datasets.rows import Rows, check_size, join_names, normalize_text, refuse
from codim.errors import UserError

_GREY, _DEEP, _UNSCALED = {"1", "L", "LA"}, {"I;16", "I;16L", "I;16B"}, {"I", "F"}
_REMEDY = "use fewer images, or make them smaller with --resize HEIGHT WIDTH"


def read_images(folder: Path, resize: tuple[int, int] | None = None) -> list[Rows]:
    """Pixels (n, channels, height, width) as stored: one channel if all images are grey, and otherwise RGB."""
    parts, skipped = image_files(folder)
    names = {file: "/".join(file.parts[len(folder.parts) :]) for part in (*parts, skipped) for file in part}
    files = [file for part in parts for file in part]
    sizes: dict[tuple[int, int], list[str]] = {}
    pixels, modes, broken, channels, seen = [], {}, [], 1, Counter[str]()
    cut: list[str] = []
    for file in files:
        try:
            # This reads only the header. Given a path, Pillow scrambles a TIFF that has an orientation.
            with file.open("rb") as stream, Image.open(stream) as image:
                if _loses_bits(image):
                    cut.append(names[file])
                modes[file] = "I;16" if (image.format, image.mode) == ("PPM", "I") else image.mode
                channels = channels if image.mode in _GREY | _DEEP | _UNSCALED else 3
                check_size(folder, (len(files), channels, *(resize or image.size)), _REMEDY)
                sizes.setdefault(image.size[::-1], []).append(names[file])
                seen.update(transparent=image.has_transparency_data, animated=getattr(image, "is_animated", 0))
                if resize or len(sizes) == 1:
                    pixels.append(_pixels(image, resize))
        except UserError:
            raise
        except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
            broken.append(names[file])
    faults = []
    if broken:
        faults.append(f"{folder}: {join_names(broken)} cannot be read as images. Replace or delete them.")
    if cut:
        faults.append(
            f"{folder}: {join_names(cut)} have 16 bits in each of several channels, of which only 8 can be read. "
            "Save them with 8 bits, or give their pixels as arrays in an .npz file."
        )
    if len(sizes) > 1 and not resize:
        by_count = sorted(sizes.items(), key=lambda item: -len(item[1]))
        found = [f"{len(own):,} of {height} × {width} such as {own[0]}" for (height, width), own in by_count]
        faults.append(
            f"{folder} has images of different sizes: {join_names(found, 3, quoted=False)}. "
            "Give them one with --resize HEIGHT WIDTH."
        )
    is_deep = set(modes.values()) <= _DEEP
    if not is_deep and (odd := [names[file] for file, mode in modes.items() if mode in _DEEP | _UNSCALED]):
        faults.append(
            f"{folder}: {join_names(odd)} have more than 8 bits. Save all images with 8, or all with 16 in grey."
        )
    refuse(faults)
    x = np.empty((len(files), channels, *pixels[0].shape[1:]), pixels[0].dtype)
    for row, each in enumerate(pixels):
        x[row] = each
    resized = sum(len(own) for size, own in sizes.items() if size != x.shape[2:])
    notes = {
        f"Files skipped: {join_names([names[file] for file in skipped], 4)}.": skipped,
        f"Images resized to {x.shape[2]} × {x.shape[3]}: {resized:,}.": resized,
        "Grey images were given three channels, like the others.": channels == 3 and _GREY & set(modes.values()),
        f"Images whose transparency was dropped: {seen['transparent']:,}.": seen["transparent"],
        f"Images of which only the first frame was read: {seen['animated']:,}.": seen["animated"],
    }
    noted, rows = [note for note, applies in notes.items() if applies], []
    for part, own_x in zip(parts, np.split(x, [len(parts[0])]), strict=False):
        labels = np.array(list(map(normalize_text, part.values())), object)
        places = np.array([names[file] for file in part], object)
        rows.append(Rows(str(folder), own_x, labels, places, full_scale=65535 if is_deep else 255, notes=noted))
    return rows


def _loses_bits(image: Any) -> bool:
    """Whether Pillow would cut the image to 8 bits, as it does to all deeper images that are not plain grey."""
    if image.mode in _DEEP | _UNSCALED:
        return False
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8)
    if image.format == "PPM":
        return isinstance(args := image.tile[0].args, tuple) and args[1] > 255  # the value of white
    return image.format == "PNG" and any(";16" in tile.args for tile in image.tile)


def _pixels(image: Image.Image, resize: tuple[int, int] | None) -> NDArray:
    mode = "L" if image.mode in _GREY else "F" if image.mode in _DEEP | _UNSCALED else "RGB"
    if image.mode != mode:
        image = (image.convert("RGBA") if image.mode == "P" else image).convert(mode)  # a palette may be transparent
    if resize:
        image = image.resize(resize[::-1], Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
