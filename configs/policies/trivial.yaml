format: 1
description: Baseline with TrivialAugment's one operation an image, at any strength in a wide range.
steps:
  - op: one_of
    steps:
      - {op: rotate, degrees: 0, probability: 0}  # the identity
      - {op: shear_x, slope: [-0.99, 0.99]}
      - {op: shear_y, slope: [-0.99, 0.99]}
      - {op: translate_x, distance_px: [-32, 32]}
      - {op: translate_y, distance_px: [-32, 32]}
      - {op: rotate, degrees: [-135, 135]}
      - {op: brightness, factor: [0.01, 1.99]}
      - {op: color, factor: [0.01, 1.99]}
      - {op: contrast, factor: [0.01, 1.99]}
      - {op: sharpness, factor: [0.01, 1.99]}
      - {op: posterize, bits: [2, 8]}
      - {op: solarize, threshold: [0, 255]}
      - {op: autocontrast}
      - {op: equalize}
flip: 0.5
scale: [0.8, 1.2]
