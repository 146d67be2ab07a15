"""A study's exports: adversarial rows and images in the user's own units, and the networks that it trained."""

from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from codim.plots.page import csv_of
from codim.studies.findings import Findings


def exports(findings: Findings) -> Iterator[tuple[str, bytes]]:
    """Each file's path within the report's folder, and its contents."""
    for model, found in findings.model_radii.items():
        if "weights" in found:
            yield f"networks/{model}.pt", found["weights"].tobytes()
        fooled = findings.fooled_points[findings.fooled_points["model"] == model]
        points = found["witness"][fooled.index].reshape(len(fooled), *findings.data.x_test.shape[1:])
        if findings.description.own.names:
            yield f"adversarial/{model}.csv", csv_of(_table(findings, fooled, points), exact=True)
        else:
            yield f"adversarial/{model}.npz", _arrays(findings, fooled, points)
        if "pixels" not in found:
            continue
        for point, row in fooled["row"].items():
            if found["pixels_fool"][point]:
                name = "/".join(part for part in PurePosixPath(row).parts if part not in ("/", ".."))
                yield f"adversarial/{model}/{name.removesuffix('.png')}.png", png_of(found["pixels"][point])


def png_of(pixels: NDArray[np.uint8]) -> bytes:
    """Encode an image that is grey (height, width), or has 1 or 3 channels first or last."""
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3):
        pixels = np.moveaxis(pixels, 0, -1)
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(file := BytesIO(), "png")
    return file.getvalue()


def _in_file_units(findings: Findings, fooled: pd.DataFrame, points: NDArray) -> NDArray:
    """Convert points to the file's units. An unmoved value is the file's own, and any other is what the model got."""
    own, factor = findings.description.own, findings.description.file_scale
    in_file = replace(own, **{key: np.multiply(getattr(own, key), factor).tolist() for key in ("scale", "offset")})
    unmoved = points == findings.x[fooled.index].reshape(points.shape)
    return np.where(unmoved, in_file.in_own_units(points), own.in_own_units(points) * factor)


def _table(findings: Findings, fooled: pd.DataFrame, points: NDArray) -> pd.DataFrame:
    description = findings.description
    own = description.own
    table = own.frame(points)
    if description.file_scale != 1:
        numbers = {name: place.start for name, place in own.features().items() if name not in own.categories}
        values = _in_file_units(findings, fooled, points).reshape(len(points), findings.features)
        table[list(numbers)] = values[:, list(numbers.values())]
    added = {"row": description.id, "label": description.label, "mistaken_for": None, "distance": None}
    for place, (ours, theirs) in enumerate(added.items()):
        name = theirs or ours
        while name in table:
            name += "_"
        table.insert(place, name, fooled[ours].to_numpy())
    return table


def _arrays(findings: Findings, fooled: pd.DataFrame, points: NDArray) -> bytes:
    x = _in_file_units(findings, fooled, points)
    texts = {key: fooled[key].to_numpy(str) for key in ("row", "label", "mistaken_for")}
    np.savez(file := BytesIO(), x=x, distance=fooled["distance"].to_numpy(), **texts)
    return file.getvalue()
