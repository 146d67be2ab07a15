"""Speed and nothing else. Each engine gives what autograd gives, up to rounding (docs/library.md).

Engines are imported where they are chosen, since Numba takes 0.3 s to import.
"""
