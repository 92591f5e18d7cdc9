format: 1
description: Baseline with one rectangle erased in half of the images.
steps:
  - {op: random_erasing, probability: 0.5, area: [0.02, 0.4], aspect: [0.3, 3.33]}
flip: 0.5
scale: [0.8, 1.2]
