"""Measure each retraining, and keep a tidy table and the per-point results."""

from codim.jobs.evaluation import evaluate_batch

main = evaluate_batch
