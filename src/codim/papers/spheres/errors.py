"""How often a network errs on each sphere, and how far a typical point is from an error."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.analysis.intervals import mean_interval, share_interval
from codim.analysis.measurement import Examples, Measurement
from codim.engines.stack import labeller
from codim.geometry.quadrics import error_coefficients, log_share, log_share_normal, nearest_errors
from codim.jobs.trial import Trial
from codim.models.classifier import Network
from codim.models.folding import fuse_batch_norm
from codim.papers.spheres.networks import QuadraticNetwork
from codim.papers.spheres.stream import generator_from, on_unit_sphere

SPHERES = ("inner", "outer")
_ALPHA_PERCENTILES = (0, 5, 25, 50, 75, 95, 100)


def errors_on_spheres(
    trial: Trial,
    examples: Examples,
    *,
    outer_radius: float,
    test_points: int,
    final_test_points: int,
    enough_errors: int,
) -> Measurement:
    """A row per sphere. The counts of test points are for both together; the last snapshot has its own.

    A quadratic network's rows also have its αᵢ, and the exact rate and distance that follow from them.
    """
    network, points = fuse_batch_norm(Network(trial.model)), np.asarray(examples["points"][-1])
    found = network.predict(points) != trial.y
    per_point = {"distance": np.where(found, np.linalg.norm(points - trial.x, axis=1), np.nan)}
    per_sphere = (final_test_points if trial.facts.get("final") else test_points) // 2
    rows = []
    for label, radius in enumerate((1.0, outer_radius)):
        # Each snapshot has its own test points, so that their chance errors are independent.
        rng = np.random.default_rng([trial.seed, trial.facts.get("training_points", 0), label, 2])
        errors, tested = count_errors(network, trial.x.shape[1], radius, label, per_sphere, enough_errors, rng)
        distances = per_point["distance"][found & (trial.y == label)]
        rows.append(
            {"kind": "errors", "sphere": SPHERES[label], "radius": radius}
            | {"n_tested": tested, "n_errors": errors}
            | _interval_columns("error_rate", share_interval(errors, tested))
            | {"n_attacked": int(np.sum(trial.y == label)), "n_found": len(distances)}
            | _interval_columns("distance", mean_interval(distances))
        )
    if isinstance(network.model, QuadraticNetwork):
        per_point |= _add_exact_values(network.model, trial, rows, per_point["distance"])
    return Measurement(pd.DataFrame(rows), per_point)


def count_errors(
    network: Network, dimension: int, radius: float, label: int, most: int, enough: int, rng: np.random.Generator
) -> tuple[int, int]:
    """Errors, and points tested, on `most` fresh points of one sphere or up to the error number `enough`.

    Stopping exactly at that error keeps Clopper and Pearson's interval valid.
    """
    generator = generator_from(rng, network.points([]).device)
    size = 1000 if generator.device.type == "cpu" else 25_000
    labels_of, errors = None, 0
    for tested in range(0, most, size):
        x = on_unit_sphere(min(size, most - tested), dimension, generator).mul_(radius)
        labels_of = labels_of or labeller(network, x)
        wrong = np.flatnonzero(labels_of(x) != label)
        if errors + len(wrong) >= enough:
            return enough, tested + int(wrong[enough - errors - 1]) + 1
        errors += len(wrong)
    return errors, most


def _add_exact_values(
    model: QuadraticNetwork, trial: Trial, rows: list[dict[str, Any]], attack_distances: NDArray
) -> dict[str, NDArray]:
    """Extend each sphere's row, and return the αᵢ and each point's exact distance."""
    alphas, axes = model.ellipsoid()
    exact = np.empty(len(trial.y))
    for label, row in enumerate(rows):
        c, own = error_coefficients(alphas, row["radius"], inner=label == 0), trial.y == label
        x = trial.x[own] @ axes
        exact[own] = np.linalg.norm(nearest_errors(c, x) - x, axis=1)
        both = own & np.isfinite(attack_distances + exact)
        row |= {
            "log10_error_exact": log_share(c) / math.log(10),
            "log10_error_normal": log_share_normal(c) / math.log(10),
            **_interval_columns("exact_distance", mean_interval(exact[own])),
            "looseness": attack_distances[both].sum() / exact[both].sum() if exact[both].any() else math.nan,
            "n_out_of_range": int(np.sum(c > 0)),
            **{f"alpha_p{level}": np.percentile(alphas, level) for level in _ALPHA_PERCENTILES},
        }
    return {"alpha": alphas, "exact_distance": exact}


def _interval_columns(name: str, interval: tuple[float, float, float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))
