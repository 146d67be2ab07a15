"""Gather a figure's table, and draw it."""

from codim.jobs.drawing import figure_table
from codim.jobs.job import Job
from codim.plots.page import figure_files


def main(job: Job) -> None:
    table, draw = figure_table(job), job.function("draw")
    job.publish(figure_files(table, draw, job.output, job.settings["notes"], job.hints["digest"]))
