# Tiny settings that run every rule, for tests. The figures show nothing of the science.
run: smoke
retrainings: 2
codimensions: [1, 10]

circles:
  samples: 100

planes:
  covers: [1, 2]

training:
  epochs: 15

evaluation:
  budgets: [0, 0.5, 0.9]

mnist:
  training_images: 300
  test_images: 12
  budgets: [0, 0.1, 0.3]
  steps: 6
  pgd_steps: 4
  neighbor_steps: 3
  projection_images: 5
  projection_candidates: 40
  threads: 1
  natural: {epochs: 2, batch_size: 25}
  robust: {epochs: 2, batch_size: 25, steps: 1, step_size: 0.3}
