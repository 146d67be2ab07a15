"""How far an iterative attack's steps go."""


def default_step(eps: float, steps: int) -> float:
    """A step long enough to cross the ball with some to spare (Madry et al.), but no longer than `eps`."""
    return min(1, 2.5 / steps) * eps


def falls_short(eps: float, steps: int, step_size: float | None) -> bool:
    """Whether the steps cannot reach the ball's surface, so that the attack overstates robustness."""
    return step_size is not None and steps * step_size < eps * (1 - 1e-9)
