format: 1
description: Baseline, with 1 to 8 boxed objects pasted in from other images until the last 15% of training.
steps:
  - {op: paste, probability: 0.9}
flip: 0.5
scale: [0.8, 1.2]
off_for_last: 0.15
