"""Our own experiments, which go beyond the paper."""
