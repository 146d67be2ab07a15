"""Wong and Kolter's certified radius, which no solver's lower end may fall below."""

import torch

from codim.certify.relu_bound import margin_bounds


@torch.no_grad()
def certified_radius(model, x, y, norm, limit):
    low, high = torch.zeros_like(limit), limit
    for _ in range(20):
        middle = (low + high) / 2
        safe = margin_bounds(model, x, y, middle, norm).amin(1) > 0
        low, high = middle.where(safe, low), high.where(safe, middle)
    return low
