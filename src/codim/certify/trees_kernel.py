"""The kernels that find the cheapest cell in which a tree ensemble errs, by branch and bound."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.kernels import kernel
from codim.progress import STOPPED

# A lower bound on a tree ensemble's lead over one rival class, within a box of cells and a budget of cost.
#
# The thresholds cut each feature's axis into *cells*, which are numbered through all the features. A point is a cell
# for each feature, and its cost is its L∞ or squared L2 distance. The bound lets every tree choose its own path, and
# every feature its own cell. A tree pays a price for each branch that it takes, and a feature earns that price if its
# cell lies on the branch's side. Any prices ≥ 0 give a bound, and subgradient steps raise it.


LEAF = -1
_MOMENTUM = 0.7
_PATIENCE, _SLOWING = 4, 0.7  # after so many steps that gain nothing, the steps shrink by this factor


class Contest(NamedTuple):
    """One point's own class against one rival."""

    roots: NDArray  # (trees,) of those that give either class a score
    columns: NDArray  # (trees, 2): the column of `values` for the own class and for the rival, or −1
    feature: NDArray  # (nodes,): LEAF, a feature, or −2 − i for a split that `sides[i]` decides
    cut: NDArray  # (nodes,): the last cell that goes left
    children: NDArray  # (nodes, 2)
    values: NDArray  # (nodes, width)
    sides: NDArray
    costs: NDArray  # (cells,)
    home: NDArray  # (d,): the point's own cells
    squared: bool  # whether the features' costs add up. Otherwise the greatest counts.
    lead: float  # of the base scores
    doubt: float  # how far the model's rounding can move a lead
    voters: int  # the number of trees if their scores are averaged, and otherwise 0
    loses_ties: bool


class Reach(NamedTuple):
    """The splits that can go either way, parents first. Split k has the branches 2k (left) and 2k + 1 (right)."""

    nodes: NDArray
    above: NDArray  # the branch that leads to it, or −1
    below: NDArray  # (branches,): the split that it leads to, or −1
    leads: NDArray  # (branches,): of the leaf that it leads to
    settled: float  # the lead from the trees that have no such split
    whole: bool  # whether all those leads are whole numbers
    beyond: float  # the least cost that the budget ruled out


class Spans(NamedTuple):
    """The runs of cells that the splits in reach tell apart, by feature and from left to right."""

    features: NDArray
    starts: NDArray  # (features + 1,)
    nearest: NDArray  # (spans,): its cheapest cell
    last: NDArray  # (spans,): its last cell
    shares: NDArray  # (spans,): of the budget, beyond what the cheapest point of the box takes
    room: float  # what the chosen spans' shares must stay below
    owner: NDArray  # (splits,): an index into `features`
    right: NDArray  # (splits,): the first span on its right


class Ascent(NamedTuple):
    bound: float
    excess: NDArray  # (spans,): how much higher the bound is for the points in it
    visits: NDArray  # (spans,): how often its feature chose it, with more weight on later steps
    disputes: NDArray  # (spans,): how much the trees and the feature differed over the cut on its left
    chosen: NDArray  # (features,): their last spans
    errs: bool  # whether those fit the budget and give a lead within the limit
    steps: int


@kernel()
def cost_of(costs: NDArray, cells: NDArray, squared: bool) -> float:
    total = 0.0
    for cell in cells:
        total = total + costs[cell] if squared else max(total, costs[cell])
    return total


@kernel()
def within_reach(contest: Contest, base: NDArray, low: NDArray, high: NDArray, budget: float) -> Reach:
    """The branches whose whole path fits the budget. `base` is the cheapest point of the box."""
    feature, cut, children = contest.feature, contest.cut, contest.children
    costs, values = contest.costs, contest.values
    size = len(feature) // 2 + 1
    nodes, above, below = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(2 * size, np.int64)
    leads, spent, tolls = np.empty(2 * size), np.empty(2 * size), np.empty(2 * size)
    count, settled, whole, beyond = 0, contest.lead, True, np.inf
    least = cost_of(costs, base, contest.squared)
    for tree, root in enumerate(contest.roots):
        own, rival = contest.columns[tree, 0], contest.columns[tree, 1]
        branch, following = -1, 2 * count
        while branch < 2 * count:
            node, used = (root, least) if branch < 0 else (children[nodes[branch >> 1], branch & 1], spent[branch])
            while feature[node] != LEAF:
                f = feature[node]
                if f < 0:
                    node = children[node, contest.sides[-2 - f]]
                    continue
                near = 1 if base[f] > cut[node] else 0
                across = cut[node] + 1 - near
                if low[f] <= across <= high[f]:
                    total = costs[across]
                    if contest.squared:
                        paid, earlier = costs[base[f]], branch
                        while earlier >= 0:
                            if feature[nodes[earlier >> 1]] == f:
                                paid = max(paid, tolls[earlier])
                            earlier = above[earlier >> 1]
                        total = used + max(total - paid, 0.0)
                    if total < budget:
                        nodes[count], above[count] = node, branch
                        spent[2 * count + near], tolls[2 * count + near] = used, 0.0
                        spent[2 * count + 1 - near], tolls[2 * count + 1 - near] = total, costs[across]
                        break
                    beyond = min(beyond, total)
                node = children[node, near]
            lead, is_leaf = 0.0, feature[node] == LEAF
            if is_leaf:
                lead = (values[node, own] if own >= 0 else 0.0) - (values[node, rival] if rival >= 0 else 0.0)
                whole &= (abs(lead) == 1) | ((lead == 0) & (values[node, own] == 0))
            if branch >= 0:
                below[branch], leads[branch] = -1 if is_leaf else count, lead
            else:
                settled += lead
            count += not is_leaf
            branch, following = following, following + 1
    return Reach(nodes[:count].copy(), above[:count], below[: 2 * count], leads[: 2 * count], settled, whole, beyond)


@kernel()
def spans_of(contest: Contest, nodes: NDArray, base: NDArray, low: NDArray, high: NDArray, budget: float) -> Spans:
    count, cuts = len(nodes), contest.cut[nodes]
    features, starts = np.empty(count, np.int64), np.empty(count + 1, np.int64)
    nearest, last = np.empty(2 * count, np.int64), np.empty(2 * count, np.int64)
    owner, right = np.empty(count, np.int64), np.empty(count, np.int64)
    used, spans, previous = 0, 0, -1
    for split in np.argsort(cuts):
        f, cut = contest.feature[nodes[split]], cuts[split]
        if used == 0 or features[used - 1] != f:
            features[used], starts[used], nearest[spans] = f, spans, base[f]
            used, spans = used + 1, spans + 1
        if cut != previous:
            last[spans - 1], nearest[spans - 1] = cut, min(nearest[spans - 1], cut)
            last[spans], nearest[spans] = high[f], max(base[f], cut + 1)
            spans, previous = spans + 1, cut
        owner[split], right[split] = used - 1, spans - 1
    starts[used] = spans
    shares, room = np.zeros(spans), 1.0
    if contest.squared:
        room -= cost_of(contest.costs, base, True) / budget
        for index in range(used):
            for span in range(starts[index], starts[index + 1]):
                shares[span] = (contest.costs[nearest[span]] - contest.costs[base[features[index]]]) / budget
    return Spans(features[:used], starts[: used + 1], nearest[:spans], last[:spans], shares, room, owner, right)


@kernel(error_model="numpy")
def ascend(reach: Reach, spans: Spans, prices: NDArray, limit: float, steps: int) -> Ascent:
    """Raise the bound past `limit`. The branches' `prices` end in the budget's, and are left at their best."""
    above, below, starts, shares = reach.above, reach.below, spans.starts, spans.shares
    owner, right, count, width = spans.owner, spans.right, len(above), len(spans.features)
    tops: NDArray = np.flatnonzero(above < 0)
    least, taken, direction = reach.leads.copy(), np.zeros(2 * count), np.zeros(2 * count + 1)
    turn, chosen = np.empty(count), np.empty(width, np.int64)
    worth, excess = np.empty(len(shares)), np.zeros(len(shares))
    visits, disputes = np.zeros(len(shares)), np.zeros(len(shares))
    trial, best, pace, stale, errs, step = prices.copy(), -np.inf, 1.0, 0, False, 0
    typical = np.abs(reach.leads).sum() / max(count + len(tops), 1)
    while step < steps:
        step, bound, spent, worth[:] = step + 1, reach.settled - trial[-1] * spans.room, 0.0, 0.0
        for split in range(count - 1, -1, -1):  # each tree's cheapest path
            leftward, rightward = trial[2 * split], trial[2 * split + 1]
            worth[right[split]] += leftward - rightward
            bound -= leftward
            leftward, rightward = leftward + least[2 * split], rightward + least[2 * split + 1]
            turn[split] = rightward < leftward
            if above[split] < 0:
                bound += min(leftward, rightward)
            else:
                least[above[split]] = min(leftward, rightward)
        for f in range(width):  # each feature's best span
            earned, pick = 0.0, starts[f]
            for span in range(starts[f], starts[f + 1]):
                earned += worth[span]
                worth[span] = earned + trial[-1] * shares[span]
                if worth[span] < worth[pick] or (worth[span] == worth[pick] and shares[span] < shares[pick]):
                    pick = span
            chosen[f], bound, spent = pick, bound + worth[pick], spent + shares[pick]
            visits[pick] += step
        stale += 1
        if bound > best:
            best, stale = bound, 0
            for branch in range(len(trial)):
                prices[branch] = trial[branch]
            for f in range(width):
                for span in range(starts[f], starts[f + 1]):
                    excess[span] = worth[span] - worth[chosen[f]]
        if stale >= _PATIENCE:
            pace, stale = pace * _SLOWING, 0
        if best <= limit and spent < spans.room:
            lead = reach.settled
            for split in tops:
                while split >= 0:
                    branch = 2 * split + (chosen[owner[split]] >= right[split])
                    split = below[branch]
                lead += reach.leads[branch]
            errs = lead <= limit
        if errs or best > limit:
            break
        length = 0.0
        for split in range(count):  # A branch gets dearer if its tree takes it alone, and cheaper if its feature does.
            reached = 1.0 if above[split] < 0 else taken[above[split]]
            goes, lies = reached * turn[split], 1.0 * (chosen[owner[split]] >= right[split])
            taken[2 * split], taken[2 * split + 1] = reached - goes, goes
            stake = trial[2 * split] + trial[2 * split + 1] + 1e-3 * typical
            disputes[right[split]] += step * stake * abs(goes - reached * lies)
            leftward = _MOMENTUM * direction[2 * split] + (reached - goes) - (1 - lies)
            rightward = _MOMENTUM * direction[2 * split + 1] + goes - lies
            direction[2 * split] = leftward = leftward if trial[2 * split] > 0 else max(leftward, 0.0)
            direction[2 * split + 1] = rightward = rightward if trial[2 * split + 1] > 0 else max(rightward, 0.0)
            length += leftward * leftward + rightward * rightward
        excessive = _MOMENTUM * direction[-1] + spent - spans.room
        direction[-1] = excessive = excessive if trial[-1] > 0 else max(excessive, 0.0)
        length += len(tops) * excessive * excessive
        if length < 1e-6:
            break
        stride = pace * (limit + typical / 2 - bound) / length  # Polyak's, aimed a little past the limit
        for branch in range(2 * count):
            trial[branch] = max(trial[branch] + stride * direction[branch], 0.0)
        trial[-1] = max(trial[-1] + stride * len(tops) * excessive, 0.0)
    return Ascent(best, excess, visits, disputes, chosen, errs, step)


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
