"""A job, its trials, and the attacks and measures that any experiment runs on them."""
