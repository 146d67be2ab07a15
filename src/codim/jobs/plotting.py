"""The functions that a figure's job runs, held to their contracts."""

from collections.abc import Callable

import pandas as pd
from matplotlib.figure import Figure

from codim.jobs.contract import Contract
from codim.jobs.job import Job


def plot_of(job: Job) -> Callable[[pd.DataFrame], Figure]:
    plot = Contract.of(job, "draw", "plot")

    def draw(table: pd.DataFrame) -> Figure:
        figure: Figure = plot(table)
        plot.require(isinstance(figure, Figure), "return a matplotlib.figure.Figure", figure)
        return figure

    return draw


def run_tabulate(job: Job) -> pd.DataFrame:
    tabulate = Contract.of(job, "tabulate", "table function")
    table: pd.DataFrame = tabulate()
    tabulate.require(isinstance(table, pd.DataFrame), "return a pandas.DataFrame", table)
    return table
