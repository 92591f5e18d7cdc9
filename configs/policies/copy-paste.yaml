format: 1
description: Simple Copy-Paste (Ghiasi et al. 2021) on baseline, until the last 15% of training. It needs outlines.
steps:
  - {op: copy_paste, probability: 0.5}
flip: 0.5
scale: [0.8, 1.2]
off_for_last: 0.15
