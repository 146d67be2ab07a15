"""Speed and nothing else. Each engine gives what autograd gives, up to rounding (docs/library.md).

Engines are imported where they are chosen, since Numba takes 0.3 s to import.
"""

# A job may not run the engines that its digest leaves out. These are their modules' names.
SWITCHED_OFF: set[str] = set()
