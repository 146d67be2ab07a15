"""The sizes of the paper's own experiments."""

PAPER_DIMENSION = 500
PAPER_TRAINING_POINTS, PAPER_TEST_POINTS = 50_000_000, 20_000_000
