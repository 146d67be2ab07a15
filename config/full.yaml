# The papers' recipes and whole test sets, for a GPU or a cluster.
run: full

mnist:
  test_images: 10000
  projection_images: 10000
  # Madry et al.'s published recipe. 84 epochs of 1,200 steps hold its 100,000 steps.
  natural: &published
    initialization: madry
    epochs: 84
    max_steps: 100000
    batch_size: 50
    learning_rate: 1.0e-4
    schedule: constant
  robust:
    <<: *published
    steps: 40
    step_size: 0.01
    ramp: 0
    compiled: true

spheres:
  relu_points: 50000000
  quadratic_points: 50000000
  training_set_points: 50000000
  other_dimensions: [20, 50, 70, 100, 150, 200]
  other_dimension_points: 50000000
  test_points: 20000000
  other_test_points: 20000000
  attacked_points: 1000
  steps: 1000
