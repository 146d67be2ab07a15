"""The drawing stage."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from codim.cache import store
from codim.errors import UserError
from codim.jobs.job import Contract, Job
from codim.plots.page import figure_files, read_figure_table
from codim.provenance import provenance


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


def draw_figure(job: Job) -> None:
    table, record = figure_table(job), provenance(job.hints["config"], job.inputs.values())
    notes, style = job.settings["notes"], job.settings["style"]
    job.publish(figure_files(table, plot_of(job), job.output, notes, job.hints["digest"], style, record))


def figure_table(job: Job) -> pd.DataFrame:
    """The table to draw. Its `attrs["settings"]` names the columns that describe a run, as opposed to measuring it."""
    if "summarize" in job.settings:  # its inputs are other figures
        return job.function("summarize")({name: read_figure_table(pdf) for name, pdf in job.inputs.items()})
    added = job.settings["added_columns"]
    tables = [_add_settings(store.read_table(path), added.get(name, {})) for name, path in job.inputs.items()]
    if job.settings["tabulate"]:
        tables.append(run_tabulate(job))
    table = pd.concat(tables, ignore_index=True)
    if "annotate" in job.settings:
        table = job.function("annotate")(table)
    table.attrs["settings"] = job.settings["setting_columns"]
    return table


def _add_settings(table: pd.DataFrame, settings: dict[str, Any]) -> pd.DataFrame:
    if clashes := sorted(settings.keys() & set(table)):
        raise UserError(f"{clashes[0]} is both a measured column and a setting that differs between runs: rename one")
    return table.assign(**settings)
