format: 1
description: Baseline, with half of the images blended with a second one.
steps:
  - {op: mixup, probability: 0.5}
flip: 0.5
scale: [0.8, 1.2]
