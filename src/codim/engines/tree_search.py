"""The cheapest cell in which a tree ensemble errs, by branch and bound. `tree_bound` defines the terms."""

import numpy as np
from numpy.typing import NDArray

from codim.engines.tree_bound import LEAF, Ascent, Contest, Spans, ascend, cost_of, spans_of, within_reach
from codim.kernels import kernel
from codim.progress import STOPPED

CHEAPER = 1 - 1e-9  # an error counts as nearer than another if it costs this share of it
_FIRST_STEPS, _STEPS = 40, 15  # of the ascent, in the first box and in those that inherit prices


@kernel()
def is_error(contest: Contest, cells: NDArray, nearest: NDArray) -> bool:
    """Whether the rival may win at the point `cells`. Fills `nearest` with the cheapest point in the same leaves."""
    own, rival, home = 0.0, 0.0, contest.home
    nearest[:] = home
    for tree, node in enumerate(contest.roots):
        while contest.feature[node] != LEAF:
            f = contest.feature[node]
            if f < 0:
                side = int(contest.sides[-2 - f])
            else:
                side = 1 if cells[f] > contest.cut[node] else 0
                nearest[f] = max(nearest[f], contest.cut[node] + 1) if side else min(nearest[f], contest.cut[node])
            node = contest.children[node, side]
        own += contest.values[node, contest.columns[tree, 0]] if contest.columns[tree, 0] >= 0 else 0.0
        rival += contest.values[node, contest.columns[tree, 1]] if contest.columns[tree, 1] >= 0 else 0.0
    if contest.voters and contest.doubt >= 0:  # Votes often tie, so they are counted just as the forest does.
        own, rival = own / contest.voters, rival / contest.voters
        return own < rival or (own == rival and contest.loses_ties)
    return contest.lead + own - rival <= contest.doubt


@kernel()
def draw_in(contest: Contest, error: NDArray) -> NDArray:
    """Move an error's features back, the dearest first, for as long as it stays one."""
    nearest, moved = np.empty_like(error), True
    while moved:
        moved = False
        for f in np.argsort(-contest.costs[error]):
            home = contest.home[f]
            while error[f] != home:
                was = error[f]
                for cell in (home, was + np.sign(home - was)):
                    error[f] = cell
                    if is_error(contest, error, nearest):
                        error[:], moved = nearest, True
                        break
                    error[f] = was
                if error[f] == was:
                    break
            if moved or not contest.squared:
                break
    return error


@kernel()
def search(
    contest: Contest,
    low: NDArray,
    high: NDArray,
    budget: float,
    work: float,
    hasty: bool,
    scratch: NDArray,
    state: NDArray,
) -> tuple[bool, float, NDArray, float, float]:
    """Look for errors that cost less than `budget`. If `hasty`, the first ends the search. `scratch` is 2·nodes zeros.

    Returns whether no cheaper error is left, the cheapest one's cost (or inf) and cells, the least cost that the
    budget ruled out, and the work done. `state` is that of a `Progress`.
    """
    costs, squared = contest.costs, contest.squared
    cheapest, found, beyond, done, steps = np.inf, low, -1.0, 0.0, _FIRST_STEPS
    stack = [(low, high, np.empty(0, np.int64), np.zeros(1))]
    while len(stack) and done < work and not state[STOPPED]:
        low, high, nodes, prices = stack.pop()
        point = np.minimum(np.maximum(contest.home, low), high)
        if cost_of(costs, point, squared) >= budget:
            continue
        reach = within_reach(contest, point, low, high, budget)
        count, prices = len(reach.nodes), _inherit_prices(nodes, prices, reach.nodes, scratch)
        beyond, done = reach.beyond if beyond < 0 else beyond, done + 8 * (count + len(contest.roots)) + len(point)
        # Where all votes are whole, a rival that loses ties needs one more.
        limit = contest.doubt - (contest.voters > 0 and reach.whole and not contest.loses_ties)
        spans = spans_of(contest, reach.nodes, point, low, high, budget)
        ascent = ascend(reach, spans, prices, limit, steps)
        done, steps = done + ascent.steps * count, _STEPS
        if ascent.bound > limit:
            continue
        for index, span in enumerate(ascent.chosen):
            point[spans.features[index]] = spans.nearest[span]
        error = np.empty_like(point)
        if ascent.errs and is_error(contest, point, error):
            cost = cost_of(costs, draw_in(contest, error), squared)
            if cost < cheapest:
                cheapest, found = cost, error
            if hasty:
                return False, cheapest, found, beyond, done
            if cost * CHEAPER < budget:
                budget = cost * CHEAPER
                stack.append((low, high, reach.nodes, prices))
                continue
        if count:
            low, high = low.copy(), high.copy()
            f, cut, rightward = _narrow_box(spans, ascent, limit, low, high)
            if f >= 0:
                other_low, other_high = low.copy(), high.copy()
                if rightward:
                    low[f], other_high[f] = cut + 1, cut
                else:
                    high[f], other_low[f] = cut, cut + 1
                stack.append((other_low, other_high, reach.nodes, prices))
            stack.append((low, high, reach.nodes, prices))
    return len(stack) == 0, cheapest, found, beyond, done


@kernel()
def _inherit_prices(nodes: NDArray, prices: NDArray, heirs: NDArray, scratch: NDArray) -> NDArray:
    """The prices of the splits `heirs`, from those of the splits `nodes`."""
    kept = np.full(2 * len(heirs) + 1, prices[-1])
    for branch in range(2 * len(nodes)):
        scratch[2 * nodes[branch >> 1] + (branch & 1)] = prices[branch]
    for branch in range(2 * len(heirs)):
        kept[branch] = scratch[2 * heirs[branch >> 1] + (branch & 1)]
    for node in nodes:
        scratch[2 * node] = scratch[2 * node + 1] = 0
    return kept


@kernel()
def _narrow_box(spans: Spans, ascent: Ascent, limit: float, low: NDArray, high: NDArray) -> tuple[int, int, bool]:
    """Drop the outer spans that hold no error from the box.

    Returns a feature and a cut to branch on, and whether to try its right side first. The feature is −1 if the box has
    shrunk enough to be bounded again as it is.
    """
    widest, feature, cut, rightward, dropped = -1.0, -1, 0, False, 0
    for index, f in enumerate(spans.features):
        first, last = spans.starts[index], spans.starts[index + 1] - 1
        while ascent.bound + ascent.excess[first] > limit:
            low[f], first, dropped = spans.last[first] + 1, first + 1, dropped + 1
        while ascent.bound + ascent.excess[last] > limit:
            high[f], last, dropped = spans.last[last - 1], last - 1, dropped + 1
        total = ascent.disputes[first + 1 : last + 1].sum()
        if last > first and total > widest:
            middle, passed = first, ascent.disputes[first + 1]
            while passed < total / 2 and middle + 1 < last:
                middle, passed = middle + 1, passed + ascent.disputes[middle + 2]
            widest, feature, cut = total, f, spans.last[middle]
            rightward = ascent.visits[middle + 1 : last + 1].sum() > ascent.visits[first : middle + 1].sum()
    return -1 if dropped > len(spans.last) / 5 else feature, cut, rightward
