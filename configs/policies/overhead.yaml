format: 1
description: All eight flips and quarter turns with scale jitter, for microscopy and aerial images.
steps:
  - {op: random_horizontal_flip, probability: 0.5}
  - {op: random_vertical_flip, probability: 0.5}
  - {op: random_rotation90, probability: 0.5}
flip: 0.5
scale: [0.8, 1.2]
