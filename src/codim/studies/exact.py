"""A study's baseline: the exact robustness of 1-NN."""

from codim.analysis.measurement import Measurement
from codim.certify.brackets import bracket
from codim.geometry.norms import NormLike
from codim.geometry.threat import Threat
from codim.jobs.trial import Trial
from codim.studies.per_point import measurement


def baseline(trial: Trial, *, norm: NormLike) -> Measurement:
    model, data = trial.classifiers["nearest_neighbor"], trial.dataset
    model.has_rounded_rows = True
    found, _ = bracket(model, trial.x, trial.y, Threat.around(trial.x, norm, data.bounds, data.fixed), "solver")
    return measurement(trial, found, model.predict(trial.x) == trial.y, method="solver")
