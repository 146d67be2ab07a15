"""Half-spaces as error sets of real data, against the bound for a sphere."""

import pandas as pd
from matplotlib.figure import Figure

from codim.geometry.caps import cap_distance
from codim.papers.spheres.plots.common import letter_panels, spread
from codim.plots.style import BLUE, panels, series_style

_COMPONENTS = (1, 3, 10, 30, 100)


def half_space_panels(table: pd.DataFrame, *, share: float = 0.01) -> Figure:
    """Every principal direction at one `share`, and a few of them at every share."""
    figure, ((by_component, by_rate),) = panels(1, 2, height=2.8, sharey=True)
    rows, first = table[table["share"] == share], table.iloc[0]
    by_component.plot(rows["component"], rows["distance"], ".-", color=BLUE, linewidth=0.8, label="Half-space")
    band = rows["distance_low"], rows["distance_high"]
    by_component.fill_between(rows["component"], *band, color=BLUE, alpha=0.3, linewidth=0)
    bound = {"color": "black", "linestyle": "--", "linewidth": 1}
    sphere = f"Bound on a sphere of radius {first['radius']:.2f}, n = {first['dimension']:.0f}"
    by_component.axhline(first["radius"] * cap_distance(int(first["dimension"]), share), label=sphere, **bound)
    by_component.set(title=f"Each direction, at an error rate of {share:.0%}", xscale="log")
    by_component.set(xlabel="Principal direction, by falling variance", ylabel="Mean L2 distance to the error set")
    seen = table[table["error_rate"] > 0].sort_values("error_rate")
    for index, (component, curve) in enumerate(seen[seen["component"].isin(_COMPONENTS)].groupby("component")):
        look = series_style(index) | {"label": f"Direction {component}"}
        by_rate.errorbar(curve["error_rate"], curve["distance"], spread(curve, "distance"), **look)
    shown = seen[seen["component"].isin(_COMPONENTS)]
    by_rate.plot(shown["error_rate"], shown["cap_distance"], label="Sphere's bound", **bound)
    by_rate.set(title="By error rate", xscale="log", xlabel="Share of the test images in the error set")
    by_rate.set_ylim(0, 1.25 * table["distance"].max())
    by_component.legend(loc="upper right")
    by_rate.legend(loc="upper right", labelspacing=0.25, borderaxespad=0)
    letter_panels(figure)
    return figure
