"""The figures that need no training: their tables show what they claim, and they draw from a CSV."""

import io
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from codim.papers.geometry.theory import plots as bound_plots
from codim.papers.geometry.theory import plots as diagram_plots
from codim.papers.geometry.theory import tables as diagrams
from codim.papers.geometry.theory import tables as volume_bounds
from codim.papers.geometry.theory.plots import parts
from codim.plots.style import journal_style

FIGURES = [
    (diagrams.decision_axes, diagram_plots.plot_decision_axes),
    (diagrams.nearest_neighbor_proof, diagram_plots.plot_nearest_neighbor_proof),
    (diagrams.grid_cover, diagram_plots.plot_grid_cover),
    (diagrams.tube_lower_bound, diagram_plots.plot_tube_lower_bound),
    (diagrams.separating_polygons, diagram_plots.plot_separating_polygons),
    (diagrams.synthetic_datasets, diagram_plots.plot_synthetic_datasets),
    (diagrams.voronoi_and_delaunay, diagram_plots.plot_voronoi_and_delaunay),
    (volume_bounds.flat_bounds, bound_plots.plot_flat_bounds),
    (volume_bounds.sphere_bounds, bound_plots.plot_sphere_bounds),
]


def length(table, element):
    return math.dist(*parts(table, element)[0])


@pytest.mark.parametrize(("tabulate", "plot"), FIGURES, ids=lambda function: function.__name__)
def test_a_repeatable_table_draws_a_small_pdf(tabulate, plot):
    text, pdf = tabulate().to_csv(index=False), io.BytesIO()
    assert text == tabulate().to_csv(index=False)
    with journal_style():
        plot(pd.read_csv(io.StringIO(text))).savefig(pdf, format="pdf")
    assert 5_000 < pdf.tell() < 2_000_000


def test_none_imports_torch():
    modules = ", ".join({function.__module__ for pair in FIGURES for function in pair})
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)


def test_equal_circles_are_split_by_the_maximum_margin_line():
    table = diagrams.decision_axes(resolution=40)
    (axis,) = parts(table[table["panel"] == "Equal circles"], "axis")
    np.testing.assert_allclose(axis[:, 0], 0, atol=1e-6)


def test_the_proofs_labels_are_true():
    table = diagrams.nearest_neighbor_proof(eps=0.3, cover=0.6)
    assert [length(table, name) for name in ("epsilon", "to_axis", "from_axis")] == pytest.approx([0.3, 0.7, 1])
    assert 0.59 < length(table, "cover") <= 0.6
    assert length(table, "to_sample") <= 0.9


@pytest.mark.parametrize(("cover", "count"), [(1.0, 4), (0.3, 2), (0.7, 7)])
def test_the_grids_labels_are_true(cover, count):
    table = diagrams.grid_cover(cover=cover, points_per_axis=count)
    assert length(table, "spacing") == pytest.approx(2 * cover / math.sqrt(2))
    assert length(table, "cover") == pytest.approx(cover)
    farthest = np.concatenate(parts(table, "farthest") + parts(table, "flat"))
    np.testing.assert_allclose(cdist(farthest, parts(table, "samples")[0]).min(axis=1), cover, rtol=1e-5)


def test_the_tube_exceeds_its_normal_balls_by_two_end_caps():
    table = diagrams.tube_lower_bound()
    tube, balls = (ConvexHull(np.concatenate(parts(table, name))).volume for name in ("tube", "normal_balls"))
    assert tube - balls == pytest.approx(math.pi, abs=0.01)


def test_voronoi_and_delaunay_edges_are_dual():
    table = diagrams.voronoi_and_delaunay()
    (sites,) = parts(table, "samples")
    edges = {frozenset(cdist(edge, sites).argmin(axis=1)) for edge in parts(table, "delaunay")}
    assert len(edges) == 3 * len(sites) - 3 - len(ConvexHull(sites).vertices)
    for ridge in parts(table, "voronoi"):
        distances = cdist([ridge.mean(axis=0)], sites)[0]
        assert frozenset(np.flatnonzero(np.isclose(distances, distances.min()))) in edges
    centre = parts(table, "centre")[0]
    radius = math.dist(centre[0], parts(table, "empty_ball")[0][0])
    np.testing.assert_allclose(np.sort(cdist(centre, sites)[0])[:3], radius)


def test_the_datasets_have_the_papers_sizes():
    sizes = diagrams.synthetic_datasets().groupby(["dataset", "split"]).size().to_dict()
    assert sizes == {("circles", "train"): 2000, ("planes", "train"): 450, ("planes", "test"): 392}


def test_the_bounds_are_tabulated_in_base_10():
    flat = volume_bounds.flat_bounds().query("dimension == 2 and codim == 2").set_index("quantity")
    expected = {"covered_share": math.pi / 4, "samples_for_flat": 200, "samples_for_tube": 800 / math.pi}
    assert (10 ** flat["log10_value"]).to_dict() == pytest.approx(expected)
    sphere = volume_bounds.sphere_bounds().query("quantity == 'samples_for_tube' and epsilon == 1")
    np.testing.assert_allclose(10 ** sphere["log10_value"], 2.0 ** sphere["ambient_dimension"])
