"""The figures that are computed from geometry and need no training."""

from codim.config import Config
from codim.plan.artifact import call
from codim.plan.stages import Declaration

_FIGURES = {
    "fig1": ("decision_axes", "The decision axis Λ₂, traced between three pairs of curves."),
    "fig3": ("nearest_neighbor_proof", "The distances in the proof of Theorem 3."),
    "fig4": ("grid_cover", "A grid that is a δ-cover, and the points farthest from it."),
    "fig5": ("tube_lower_bound", "A segment's tube, and the normal balls of Equation 6."),
    "fig6": (
        "flat_bounds",
        "The share of a flat's tube that balls on a grid cover (Equation 7), and the samples that would cover "
        "it (Theorem 6), against the codimension.",
    ),
    "fig7": ("separating_polygons", "The fewest segments that separate two circles' ε-tubes."),
    "fig8": ("synthetic_datasets", "The Circles and Planes datasets."),
    "fig20": ("sphere_bounds", "Three views of Equation 13, the bound for a sphere's tube."),
    "fig21": ("voronoi_and_delaunay", "A Voronoi diagram and its Delaunay triangulation."),
}


def declare(config: Config) -> dict[str, Declaration]:
    keywords = {"fig8": {"samples": config.circles.samples, "cover": config.planes.cover}}
    thinned = config.circles.samples < Config().circles.samples
    notes = {"fig8": [f"Below the paper's scale: {config.circles.samples} points a circle."] if thinned else []}
    return {
        name: Declaration(
            caption,
            call(f"codim.papers.geometry.theory.plots:plot_{subject}"),
            tabulate=call(f"codim.papers.geometry.theory.tables:{subject}", **keywords.get(name, {})),
            notes=notes.get(name, ()),
        )
        for name, (subject, caption) in _FIGURES.items()
    }
