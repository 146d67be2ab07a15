"""The shortest step into a polyhedron within a box: a QP under L2, and LPs under L∞."""

from typing import NamedTuple

import daqp
import highspy
import numpy as np
from numpy.typing import NDArray

from codim.certify.linear import halfspace_distance

TOLERANCE = 1e-10  # Absolute: callers scale their problems to about 1.
NEWTON_STEPS = 50
NARROW = 16
OUT_OF_REACH = 1e9  # Half-spaces that exclude each other meet this far out, or farther, once they are rounded.


class SolverError(RuntimeError):
    """A solver gave no answer that can be trusted."""


class Polyhedron(NamedTuple):
    """The steps δ (d,) with normals·δ ≥ offsets and low ≤ δ ≤ high. The box holds 0."""

    normals: NDArray  # (m, d), of unit length
    offsets: NDArray
    low: NDArray
    high: NDArray

    def floor(self, weights: NDArray, norm: float) -> float:
        """The distance to a blend of the half-spaces: a lower bound for any `weights` (m,) ≥ 0."""
        return halfspace_distance(weights @ self.normals, weights @ self.offsets, self.low, self.high, norm)


def shortest_step(region: Polyhedron, norm: float) -> tuple[NDArray, NDArray] | None:
    """The shortest step (d,) into `region` and its dual weights (m,), or None if the region is empty."""
    step = np.zeros(len(region.low))
    if np.all(region.offsets <= 0):
        return step, np.zeros(len(region.offsets))
    # Leave out the coordinates that can't move in any direction that helps.
    helps = (region.normals > 0).any(axis=0) & (region.high > 0)
    helps |= (region.normals < 0).any(axis=0) & (region.low < 0)
    if not helps.any():
        return None
    reduced = Polyhedron(region.normals.compress(helps, 1), region.offsets, region.low[helps], region.high[helps])
    found = _shortest_l2(reduced) if norm == 2 else _shortest_linf(reduced)
    if found is None:
        return None
    step[helps], weights = found
    return step, weights


def _shortest_l2(region: Polyhedron) -> tuple[NDArray, NDArray] | None:
    normals, offsets, low, high = region
    boxed = np.isfinite(low).any() or np.isfinite(high).any()
    if not boxed:  # The step then lies in the normals' span, so m variables do.
        triangle = np.asarray(np.linalg.qr(normals.T, mode="r"))
        normals, low, high = triangle.T.copy(), low[:0], high[:0]
    count, width = normals.shape
    upper, lower = np.append(high, np.full(count, np.inf)), np.append(low, offsets)
    step, _, flag, info = daqp.solve(
        np.eye(width), np.zeros(width), normals, upper, lower, primal_tol=TOLERANCE, sing_tol=1e-14
    )
    # DAQP can take a thin wedge for an empty set, whereas the LPs prove emptiness by their duals.
    if flag == -1 and _shortest_linf(region) is None:
        return None
    if flag != 1:
        raise SolverError(f"DAQP ended with flag {flag}")
    weights = np.maximum(-info["lam"][-count:], 0)
    return step if boxed else weights @ region.normals, weights


def _shortest_linf_narrow(region: Polyhedron) -> tuple[NDArray, NDArray] | None:
    """A shortcut for few coordinates, where setting HiGHS up costs most: the whole LP in (δ, radius) by DAQP.

    None unless the step is feasible and the duals prove it shortest.
    """
    normals, offsets, low, high = region
    count, width = normals.shape
    rows = np.zeros((2 * width + count, width + 1))
    rows[:, :-1], rows[:-count, -1] = np.vstack([np.eye(width), -np.eye(width), normals]), 1
    upper = np.append(high, np.full(1 + len(rows), np.inf))
    lower = np.concatenate([low, np.zeros(1 + 2 * width), offsets])
    values, _, flag, info = daqp.solve(None, np.eye(width + 1)[-1], rows, upper, lower, primal_tol=TOLERANCE)
    if flag != 1:
        return None
    step, weights = values[:-1], np.maximum(-info["lam"][-count:], 0)
    gap = abs(np.abs(step).max() - region.floor(weights, np.inf))
    return (step, weights) if max(gap, np.max(offsets - normals @ step)) <= TOLERANCE else None


def _shortest_linf(region: Polyhedron) -> tuple[NDArray, NDArray] | None:
    """Newton's method on the radius: maximise the least slack within it, then raise it to the duals' floor.

    With the radius fixed, ball and box are plain bounds, so the LP has m rows rather than m + 2d.
    """
    count, width = region.normals.shape
    if width <= NARROW and (found := _shortest_linf_narrow(region)):
        return found
    solver = _slack_program(region)
    columns = np.arange(width, dtype=np.int32)
    radius = region.floor(np.eye(count)[np.argmax(region.offsets)], np.inf)
    for _ in range(NEWTON_STEPS):
        if radius > OUT_OF_REACH:
            return None
        solver.changeColsBounds(width, columns, region.low.clip(-radius), region.high.clip(max=radius))
        if solver.run() == highspy.HighsStatus.kError:
            # HiGHS refuses a thread count that differs from that of an earlier use in this thread.
            solver.setOptionValue("threads", 0)
            solver.run()
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise SolverError(f"HiGHS ended with {solver.getModelStatus().name}")
        solution = solver.getSolution()
        values, weights = np.array(solution.col_value), np.maximum(solution.row_dual, 0)
        previous, radius = radius, region.floor(weights, np.inf)
        if values[-1] >= -TOLERANCE or radius <= previous:  # The second: HiGHS's own tolerance is reached.
            return values[:-1], weights
    raise SolverError(f"the L∞ radius still moved after {NEWTON_STEPS} steps")


def _slack_program(region: Polyhedron) -> highspy.Highs:
    """Maximise t subject to normals·δ − t ≥ offsets. The last variable is t."""
    count, width = region.normals.shape
    solver = highspy.Highs()
    options: dict[str, bool | int | float | str] = {
        "output_flag": False,
        "threads": 1,
        "presolve": "off",
        "simplex_scale_strategy": 0,
        "small_matrix_value": 1e-12,
        "primal_feasibility_tolerance": TOLERANCE,
        "dual_feasibility_tolerance": TOLERANCE,
    }
    for name, value in options.items():
        solver.setOptionValue(name, value)
    matrix = np.column_stack([region.normals, np.full(count, -1.0)])
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(count))
    solver.addVars(width + 1, np.append(region.low, -np.inf), np.append(region.high, np.inf))
    solver.changeColCost(width, -1)
    solver.addRows(count, region.offsets, np.full(count, np.inf), len(rows), starts, columns, matrix[rows, columns])
    return solver
