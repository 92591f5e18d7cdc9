format: 1
description: Ultralytics' default mosaic, scale, shift and HSV. With its trainer, its own code.
steps:
  - {op: mosaic}
  - {op: affine, degrees: 0, scale: [1.0, 3.0], translate: [-0.1, 0.1]}
  - {op: random_adjust_hue, max_delta: 0.015}
  - {op: random_adjust_saturation, min_delta: 0.3, max_delta: 1.7}
  - {op: brightness, factor: [0.6, 1.4]}
scale: 1
min_visible: 0.1
off_for_last: 0.1
