# The default run, with every claim at the scale that it speaks of. `make docs` writes docs/results.md from it.
run: reference

mnist:
  retrainings: 3

spheres:
  relu_points: 50000000
  quadratic_points: 50000000
  training_set_points: 50000000
  long_dimensions: [50]
  other_width_points: 2000000
  test_points: 20000000
