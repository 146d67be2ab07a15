"""Write docs/api.md from the signatures and docstrings of the public names."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# Python reference

This page lists every public Python name. `make docs` generates it from the docstrings, which `help(codim.bim)` and your
editor also show. To start with an example, read [the library](library.md), which also gives the forms that `x`, `y`,
`bounds` and `fixed` may take.

A shape such as (n, ...) means an array or tensor with a row for each of n points, where a row may be a vector or an
image. A name of the form `codim.name` needs only `import codim`. Import any other from the module that is shown.
Sections, theorems and equations are those of *On the Geometry of Adversarial Examples* ("the paper").
"""
# Each topic's opening words and its names. `module:name` is a name that `codim` itself does not offer, and
# `name+member` lists a class or module with one of its members.
TOPICS = {
    "Studies and data": (
        "[The tutorial](study.md) shows a study at work, and [Your data](data.md) says how files are read.",
        """study studies.notebook:Result read_data datasets.dataset:Dataset datasets.description:Description
        read_mnist""",
    ),
    "Models": (
        "[Your own models](models.md) lists the files that codim loads.",
        """predict load_model from_onnx Returning NearestNeighbor+predict+neighbors
        shallow_network dense_network madry_network""",
    ),
    "Training": ("[The library](library.md#training) has examples.", "train Recipe Adversary"),
    "Attacks": (
        "An attack changes points so that a model misclassifies them. [Attacks](attacks.md) has the methods.",
        """worst_case attacks.worst_case:WorstCase bim fgsm pgd projection_attack attacks.projection:Projected
        neighbor_attack manifold_attack attacks.manifold:Errors""",
    ),
    "Exact radii": (
        "A point's *radius* is the length of the smallest change that gets it misclassified. "
        "[Exact radii](exact-radii.md) has the methods and their limits.",
        "exact_radius radius_bracket certify.radius:Radius+radius+exact+failed",
    ),
    "Synthetic data": (
        "A *manifold* is a curve or surface on which a class's points lie. Every class below has the methods of "
        "`Manifold`. Points are a *δ-cover* of a manifold if no part of it is farther than δ from one of them.",
        """Circles Spheres Planes+grid+cell_centres Tori SwissRolls
        geometry.manifolds:Manifold+sample+reach+angle_to_normal_space+normal_part+normal_space""",
    ),
    "The geometry of a sample": (
        "The *decision axis* is the set of points that are equally far from the two nearest classes, and so it is the "
        "most robust decision boundary. The *reach* is the distance from the data to that axis.",
        """intrinsic_dimension geometry.dimension:Dimension geometry.dimension:Estimate class_separation
        geometry.separation:Separation reach class_distances cover_radius conflicting_duplicates normal_angles
        decision_axis geometry.decision_axis:axis_crossings geometry.decision_axis:tube_boundary""",
    ),
    "The paper's theorems": (
        "A manifold's *ε-tube* is the set of all points within ε of it. `dimension` is the manifold's own dimension, "
        "`ambient_dimension` is the number of features, and `codim` is their difference. Logs are natural logarithms, "
        "and a bound on a share is not capped at 1. [Theory](theory.md) says how each result was tested.",
        """nearest_neighbor_cover ball_learner_cover flat_nearest_neighbor_cover flat_ball_learner_cover
        log_sample_ratio log_covered_share log_grid_covered_share geometry.volumes:log_grid_size log_tube_cover_size
        log_sphere_tube_volume log_sphere_cover_size log_sphere_covered_share best_accuracy best_accuracy_on_spheres
        segment_bound minimal_polygon log_linear_regions pole_distance distance_to_linf_axis
        analysis.convergence:boundary_convergence""",
    ),
    "The workflow's results": (
        "[Files and tables](files.md) has examples.",
        "load results.run:Run+examples+table provenance:recorded_in",
    ),
    "Declaring your own figures": (
        "[Extending the workflow](extending.md) shows how these fit together.",
        """plan.artifact:call plan.synthetic:Synthetic+circles+planes+networks+exact+worst_case+declaration
        plan:stages+dataset+examples+accuracy+evaluation jobs.trial:Trial
        analysis.measurement:Measurement plots.style:panels plots.accuracy:accuracy_panels locations:snakefile""",
    ),
}
# codim builds these for the caller, so their constructors are of no interest.
GIVEN = {"Description", "Dimension", "Errors", "Estimate", "Projected", "Radius", "Result", "Run", "Separation"}
GIVEN |= {"Trial", "WorstCase"}


class Written(str):
    """A default value that a signature shows without quotes."""

    __repr__ = str.__str__


def signature_of(function: Any) -> str:
    """Without annotations, since the docstrings give the shapes that those cannot."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        default = Written(f"{type(each.default).__name__}()") if is_dataclass(each.default) else each.default
        parameters += [each.replace(annotation=each.empty, default=default)] * (each.name != "self")
    return str(inspect.Signature(parameters)).replace("'", '"').replace("<factory>", "...")


def markdown_of(docstring: str) -> str:
    """A section of arguments or attributes becomes a list, and a page of the manual a link."""

    def item(match: re.Match[str]) -> str:
        return "- " + ", ".join(f"`{name}`" for name in match[1].split(", ")) + ":"

    text = re.sub(r"\n {8}", " ", docstring)
    text = re.sub(r"^Returns:\n {4}", "**Returns:** ", text, flags=re.M)
    text = re.sub(r"^ {4}(\w+(?:, \w+)*):", item, text, flags=re.M)
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", re.sub(r"^(Args|Attributes):\n", "", text, flags=re.M))


def entries(places: str) -> Iterator[tuple[str, str, Any]]:
    """The module, the name and the object of each of a topic's names."""
    for place in places.split():
        module, _, names = place.rpartition(":")
        module, (name, *members) = f"codim.{module}".rstrip("."), names.split("+")
        for each in (name, *(f"{name}.{member}" for member in members)):
            yield module, each, pkgutil.resolve_name(f"{module}.{each}")


def section(module: str, name: str, found: Any) -> str:
    call = signature_of(found) if callable(found) and name not in GIVEN else ""
    head = f"**`{name}{call}`**" if "." in name else f"### `{name}`\n\n`{module}.{name}{call}`"
    return f"\n{head}\n\n{markdown_of(inspect.cleandoc(found.__doc__))}\n"


def reference() -> str:
    contents, sections = "\n| Topic | Names |\n|---|---|\n", ""
    for topic, (opening, places) in TOPICS.items():
        listed = list(entries(places))
        links = [f"[`{name}`](#{name.lower()})" for _, name, _ in listed if "." not in name and name not in GIVEN]
        contents += f"| {topic} | {', '.join(links)} |\n"
        sections += f"\n## {topic}\n\n{opening}\n" + "".join(section(*each) for each in listed)
    return INTRODUCTION + contents + sections


def write() -> None:
    PAGE.write_text(reference(), encoding="utf-8")


if __name__ == "__main__":
    write()
