format: 1
description: Baseline with a random subset of edge crop, flip and coarse dropout, in random order.
steps:
  - op: some_of
    count: [0, 3]
    random_order: true
    steps:
      - {op: edge_crop, amount_px: [0, 12]}
      - {op: random_horizontal_flip, probability: 0.5}
      - {op: coarse_dropout, rate: [0, 0.2], resolution: [0.02, 0.25], per_channel: 0.5}
flip: 0.5
scale: [0.8, 1.2]
