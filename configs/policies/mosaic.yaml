format: 1
description: Four images in one, each at 0.5 to 1.0 scale; baseline for the last tenth of training.
steps:
  - {op: mosaic, junction: [0.5, 1.5]}
flip: 0.5
scale: [1.0, 2.0]  # of the mosaic, which is two images wide
min_visible: 0.1
off_for_last: 0.1
