import sys

import pytest

from codim.cli.study import model_options
from codim.cli.terminal import run_quietly
from codim.config.study import Study
from codim.errors import UserError


def models_of(line):
    words = line.split()
    study = Study(data="d.csv", **model_options(list(zip(words[::2], words[1::2], strict=True))))
    return {name: (each.model, each.weights and str(each.weights)) for name, each in study.given.items()}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {}),
        ("model a.pt2", {"given": ("a.pt2", None)}),
        ("weights w.pt model net:build", {"given": ("net:build", "w.pt")}),
        ("model a.pt2 model b.onnx", {"a": ("a.pt2", None), "b": ("b.onnx", None)}),
        ("model a.pt2 model a.onnx", {"a.pt2": ("a.pt2", None), "a.onnx": ("a.onnx", None)}),
        ("model n.py:f model n.py:g", {"f": ("n.py:f", None), "g": ("n.py:g", None)}),
        ("model old=n:f weights a.pt model n:f weights b.pt", {"old": ("n:f", "a.pt"), "given": ("n:f", "b.pt")}),
        ("model n:f weights 1/w.pt model n:f weights 2/w.pt", {"1-w": ("n:f", "1/w.pt"), "2-w": ("n:f", "2/w.pt")}),
        ("model a=n:f model b=n:f weights a=a.pt weights b=b.pt", {"a": ("n:f", "a.pt"), "b": ("n:f", "b.pt")}),
        ("model lr=0.1.pt2", {"given": ("lr=0.1.pt2", None)}),
        ("model runs/lr=2/a.pt2", {"given": ("runs/lr=2/a.pt2", None)}),
    ],
)
def test_each_model_gets_a_name_and_its_own_weights(line, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=0.1.pt2").touch()
    assert models_of(line) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model a=x.pt2 model a=y.pt2", "two models have the name a"),
        ("model x.pt2 model x.pt2", "two models have the name"),
        ("model a=n:f model b=n:f weights a.pt weights b.pt", "has two --weights"),
        ("weights w.pt model a:f model b:g", "must come after"),
        ("model a=n:f weights b=w.pt", "no model named b"),
    ],
)
def test_no_model_or_weights_are_lost_silently(line, message):
    with pytest.raises(UserError, match=message):
        models_of(line)


def test_budgets_may_be_fractions():
    study = Study(data="d.csv", budgets=["1/255", "8/255", 0.5], fail_under="8/255:60%")
    assert (study.budgets, study.fail_under) == ([1 / 255, 8 / 255, 0.5], [(8 / 255, 0.6)])


FAILED_JOB = "Error: mixed up\nError in rule intake:\n    jobid: 1\n    log: job.log (check log file(s))\nExiting"


@pytest.mark.parametrize(
    ("said", "job_log", "message"),
    [
        (FAILED_JOB, "reading\nError: two problems:\n- one\n- two\n", "two problems:\n- one\n- two"),
        (FAILED_JOB, "Traceback (most recent call last):\n  File 'x'\nKeyError: 'a'\n", "KeyError: 'a'"),
        (FAILED_JOB, "", "a job ended with no message, as one does that is killed or runs out of memory."),
        ("Building DAG of jobs...\nError: a taken name", "", "a taken name"),
        ("usage: snakemake\nsnakemake: error: bad flag", "", "snakemake: error: bad flag"),
    ],
)
def test_a_failure_is_one_message_and_the_logs_path(tmp_path, monkeypatch, said, job_log, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.log").write_text(job_log)
    with pytest.raises(UserError) as raised:
        run_quietly([sys.executable, "-Sc", f"raise SystemExit({said!r})"], {}, log := tmp_path / "all.log")
    assert str(raised.value) == f"{message}\nThe log is {log}"
    assert log.read_text() == f"{said}\n"
