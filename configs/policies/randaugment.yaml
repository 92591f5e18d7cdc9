format: 1
description: Baseline with RandAugment for detection, one of ten operations at magnitude 6.
steps:
  - op: one_of
    steps:
      - {op: equalize}
      - {op: solarize, magnitude: 6}
      - {op: color, magnitude: 6}
      - {op: cutout, magnitude: 6}
      - {op: solarize_add, magnitude: 6}
      - {op: translate_x, magnitude: 6}
      - {op: translate_y, magnitude: 6}
      - {op: shear_x, magnitude: 6}
      - {op: shear_y, magnitude: 6}
      - {op: rotate, magnitude: 6}
flip: 0.5
scale: [0.8, 1.2]
