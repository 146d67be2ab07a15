"""The page of a study, with its plots, tables, adversarial rows and networks as files beside it."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray
from PIL import Image

from codim.config.study import BASELINE, CONTROL, Study
from codim.plots.accuracy import accuracy_panels
from codim.plots.labels import budget_label
from codim.plots.page import csv_of, figure_files, render_page
from codim.plots.style import COLOURS, GREY, HEAT, panels
from codim.provenance import provenance
from codim.studies.findings import Findings
from codim.studies.sources import JSON_FILE, KEY_FILE, SUMMARY_FILE, options_of
from codim.studies.summary import (
    format_budget,
    format_number,
    format_share,
    mark_kind,
    sampling_condition,
    summary_of,
    summary_text,
)

_MOST_CLASSES, _CURVE_POINTS = 30, 300
_NARROW = 4.6  # inches: the text stays legible on a phone


def robust_accuracy(table: pd.DataFrame, findings: Findings) -> Figure:
    """Draw each curve from the radii themselves, so that it is right between the table's budgets too."""
    comparison = findings.comparison
    first, last = comparison.budgets[1], comparison.budgets[-1]
    grid = np.geomspace(first, last, _CURVE_POINTS) if comparison.logarithmic else np.linspace(0, last, _CURVE_POINTS)
    figure = Figure(figsize=(_NARROW, 3.1 + 0.1 * len(comparison.radii)), layout="constrained")
    ax, lines = figure.subplots(), {}
    for model in comparison.radii:
        curve, style = comparison.curve(model, grid.tolist()), _style(findings, model)
        exact = not curve["n_open"].any()
        (line,) = ax.plot(grid, curve["accuracy"], **style)
        lines[f"{findings.name(model)} ({'exact' if exact else 'upper bound'})"] = line
        if not comparison.logarithmic:  # a fall right at 0 would hide behind the axis
            ax.plot(0, curve["accuracy"][0], "o", color=style["color"], markersize=3, clip_on=False, zorder=3)
        ax.fill_between(grid, curve["low"], curve["high"], color=style["color"], alpha=0.15, linewidth=0)
        if not exact and comparison.facts[model]["method"] == "solver":
            (line,) = ax.plot(grid, curve["proved_accuracy"], color=style["color"], linestyle=":", linewidth=0.9)
            lines[f"{findings.name(model)} (proved)"] = line
    ax.axvline(comparison.telling_budget, color=GREY, linewidth=0.6, zorder=0)
    ax.set(xscale="log" if comparison.logarithmic else "linear", xlim=(grid[0], 1.02 * last), ylim=(-0.02, 1.02))
    ax.set(xlabel=budget_label(table.dropna(subset="norm")), ylabel="Robust accuracy")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y", alpha=0.4)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=1 if max(map(len, lines)) > 34 else 2)
    return figure


def reach_matrix(table: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """The reach of each pair. Of many classes, those of the closest pairs are shown."""
    shown = set(pd.unique(table[["class_a", "class_b"]].to_numpy().ravel())[:_MOST_CLASSES])
    names = [name for name in classes if name in shown]
    matrix = table.pivot(index="class_b", columns="class_a", values="reach").reindex(names[1:], columns=names[:-1])
    figure, axes = panels(height=min(6, 1.2 + 0.3 * len(names)))
    ax, numbers = axes[0, 0], {"annot": len(names) <= 12, "fmt": ".3g", "annot_kws": {"size": 7}}
    # seaborn would draw the labels to measure them, and so take a dollar sign for mathematics.
    bare = matrix.to_numpy(float)
    sns.heatmap(bare, cmap=HEAT, cbar_kws={"label": "Reach"}, xticklabels=False, yticklabels=False, ax=ax, **numbers)
    slant = {"rotation": 40, "ha": "right"} if max(map(len, names)) > 5 else {}
    middles = np.arange(len(matrix)) + 0.5
    ax.set_xticks(middles, map(_short, names[:-1]), parse_math=False, **slant)
    ax.set_yticks(middles, map(_short, names[1:]), parse_math=False)
    return figure


def angle_distributions(table: pd.DataFrame, findings: Findings) -> Figure:
    """Draw cumulative curves, which need no bins whether the angles fill 90° or crowd into 5°."""
    figure = Figure(figsize=(_NARROW, 2.9), layout="constrained")
    ax = figure.subplots()
    lines = {
        findings.name(model): sns.ecdfplot(rows, x="angle", ax=ax, **_style(findings, model)).lines[-1]
        for model, rows in table.groupby("model", sort=False)
    }
    ax.set(xlabel="Angle to the normal space (degrees)", ylabel="Share within that angle", xlim=(0, 90))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=1 if max(map(len, lines)) > 34 else 2)
    return figure


def embedding_panels(table: pd.DataFrame) -> Figure:
    named = table.assign(embedding=[f"{extra:g} extra dimensions" for extra in table["codim"]])
    return accuracy_panels(named, by=["attack", "classifier"], hue="embedding", columns=2)


def _style(findings: Findings, model: str) -> dict[str, Any]:
    if model in (BASELINE, CONTROL):
        return {"color": "black" if model == BASELINE else GREY, "linestyle": "--"}
    turn, index = divmod(findings.comparison.models.index(model), len(COLOURS) - 1)  # the last colour is black
    return {"color": COLOURS[index], "linestyle": "-." if turn % 2 else "-"}


def _short(label: str) -> str:
    return label if len(label) <= 16 else f"{label[:15]}…"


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


_FRAGILE_POINTS = 5
_TABLES = "by_class", "suspects", "points", "dimension", "separation", "duplicates", "cover", "columns", "angles"
_FOR_PRINT = "accuracy", "embedding"  # a PDF costs as much time as an exact curve


def earlier_files(folder: Path) -> list[Path]:
    """List the files that the last study under this name wrote, and that this one may lack."""
    if not (summary := folder / JSON_FILE).exists():
        return []
    return [folder / name for name in json.loads(summary.read_bytes())["files"]]


def study_files(
    path: Path, name: str, held: list[str], findings: Findings, digest: str, inputs: Iterable[Path] = ()
) -> dict[Path, bytes]:
    """Render the files. `held` says what the report is of (see `contents`), and `inputs` are its cached files."""
    folder, comparison = path.parent, findings.comparison
    tables = {"accuracy": comparison.accuracy, "differences": comparison.differences}
    tables |= {each: getattr(findings, each) for each in _TABLES}
    tables["fragile"] = findings.fooled_points.groupby("model", sort=False).head(_FRAGILE_POINTS)
    drawn: dict[str, Callable[[pd.DataFrame], Figure]] = {"accuracy": partial(robust_accuracy, findings=findings)}
    if len(findings.separation) > 1:
        drawn["separation"] = partial(reach_matrix, classes=findings.description.classes)
    if len(findings.angles):
        drawn["angles"] = partial(angle_distributions, findings=findings)
    if findings.embedding is not None:
        tables["embedding"], drawn["embedding"] = findings.embedding, embedding_panels

    defaults = options_of(Study(data=Path()))
    record = provenance({key: value for key, value in findings.options.items() if value != defaults[key]}, inputs)
    files = {folder / name: content for name, content in exports(findings)}
    for each, table in tables.items():
        if each in drawn:
            # The page itself warns of a network that fits poorly, and still draws it.
            plotted = table.rename(columns={"status": "training"}) if each == "accuracy" else table
            picture = folder / f"{each}.{'pdf' if each in _FOR_PRINT else 'png'}"
            files |= figure_files(plotted, drawn[each], picture, [], digest, provenance=record)
        else:
            files[folder / f"{each}.csv"] = csv_of(table)
    summary: dict[str, Any] = {"name": name, **summary_of(findings), "provenance": record}
    summary["files"] = sorted(file.relative_to(folder).as_posix() for file in files)
    files[folder / KEY_FILE] = "".join(f"{line}\n" for line in held).encode()
    files[folder / SUMMARY_FILE] = summary_text(findings, summary).encode()
    files[folder / JSON_FILE] = json.dumps(summary, indent=2, ensure_ascii=False).encode()
    files[path] = render_page(
        Path(__file__).with_suffix(".html"),
        digest=digest,
        provenance=record,
        findings=findings,
        summary=summary,
        condition=sampling_condition(findings),
        format_budget=format_budget,
        format_number=format_number,
        format_share=format_share,
        mark_kind=mark_kind,
        picture=_pictures(findings),
        tables=tables,
        files={each: files[folder / f"{each}.csv"] for each in tables},
        plots={each: files[folder / f"{each}.png"] for each in drawn},
    )
    return files


def _pictures(findings: Findings) -> Callable[[NDArray], bytes] | None:
    """Return the function that turns a point into a PNG, if the rows are images."""
    shape, own = findings.data.x_test.shape[1:], findings.description.own
    if not (len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3})):
        return None
    values = own.in_own_units(findings.x)
    low, extent = values.min(), np.ptp(values) or 1

    def picture(point: NDArray) -> bytes:
        shades = (own.in_own_units(point.reshape(1, *shape))[0] - low) / extent
        return png_of((255 * shades.clip(0, 1)).round().astype(np.uint8))

    return picture
