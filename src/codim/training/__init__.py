"""One training loop, whose adversary and loss are arguments."""
