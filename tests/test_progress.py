"""Long calls show their progress on a terminal, and Ctrl-C stops their threads and kernels."""

import io
import logging
import threading
import tracemalloc
from _thread import interrupt_main
from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier

import codim
from codim import progress
from codim.kernels import for_each_block
from codim.progress import DONE, STOPPED, Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "logged", "is_drawn"), [(Terminal, 0, True), (io.StringIO, 0, False), (Terminal, 1, False)]
)
def test_a_bar_is_drawn_only_on_a_terminal_that_gets_no_log(stream, logged, is_drawn, monkeypatch, caplog):
    caplog.set_level(logging.INFO if logged else logging.WARNING, "codim")
    monkeypatch.setattr("sys.stderr", shown := stream())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    Progress("radii", 7).advance(3)
    assert ("3/7" in shown.getvalue()) == is_drawn and ("radii: 3 of 7" in caplog.text) == logged


def test_an_interrupt_stops_the_block_that_runs_and_drops_the_others():
    task, started = Progress("forever", 9), []

    def work(block):
        started.append(block)
        if block.start == 0:
            interrupt_main()
        while True:
            task.advance(0)

    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        for_each_block(work, 999, 1, task)
    assert task.state[STOPPED] and len(started) < 999 and threading.active_count() <= threads + 1


def test_a_stopped_search_claims_nothing_false():
    from codim.certify.relu_l2_search import nearest_errors

    rng, free = np.random.default_rng(0), np.full((1, 6), np.inf)
    basis, z, weights = rng.normal(size=(12, 6)), rng.normal(size=(5, 12)), rng.normal(size=(2, 12))
    y = (z.clip(0) @ weights.T).argmax(1)
    running, stopped = Progress("", 5), Progress("", 5)
    stopped.stop()
    (full, errors), (early, none) = (
        nearest_errors(basis, z, weights, np.zeros(2), y, -free, free, np.full(5, np.inf), 999, each.state)
        for each in (running, stopped)
    )
    assert running.state[DONE] == 5 and np.isfinite(errors).all() and np.isnan(none).all() and (early < full).all()


@pytest.mark.parametrize("kind", ["network", "forest", "neighbours"])
def test_ctrl_c_ends_a_solver_as_itself(kind, monkeypatch):
    def interrupted(self, count=1):
        if threading.current_thread() is not threading.main_thread() and not calls:
            calls.append(self)
            interrupt_main()
        advance(self, count)

    torch.manual_seed(0)
    x, calls, advance = np.random.default_rng(0).normal(size=(3000, 3)), [], Progress.advance
    model = {
        "network": lambda: codim.shallow_network(3, 20),
        "forest": lambda: RandomForestClassifier(3, random_state=0).fit(x, x[:, 0] > 0),
        "neighbours": lambda: codim.NearestNeighbor(x[:99], x[:99, 0] > 0),
    }[kind]()
    y = codim.predict(model, x)
    monkeypatch.setattr(Progress, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        codim.exact_radius(model, x, y)
    assert calls[0].state[STOPPED]


def test_the_callers_highs_keeps_its_choice_of_threads():
    def session():
        x = np.random.default_rng(0).normal(size=(30, 4))
        for model in (codim.shallow_network(4, 8), codim.NearestNeighbor(x[3:], x[3:, 0] > 0)):
            codim.exact_radius(model, x[:3], codim.predict(model, x[:3]), "inf")
        solver = highspy.Highs()
        solver.silent()
        solver.setOptionValue("threads", 2)
        solver.maximize(solver.addVariable(0, 7))
        return solver.getObjectiveValue()

    with ThreadPoolExecutor(1) as fresh:  # other tests may have used HiGHS in this thread
        assert fresh.submit(session).result() == 7


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_forests_memory_does_not_grow_with_pairs_of_classes():
    x, y = np.random.default_rng(0).normal(size=(450, 2)), np.arange(450)
    model = RandomForestClassifier(1, bootstrap=False, random_state=0).fit(x, y)
    codim.exact_radius(model, x[:1], y[:1])
    tracemalloc.start()
    codim.exact_radius(model, x, y, effort=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # 200,000 pairs would take 80 MB
