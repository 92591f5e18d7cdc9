format: 1
description: A policy learned on COCO with up to three steps in a sub-policy.
sub_policies:
  - - {op: color, probability: 0.0, magnitude: 6}
    - {op: cutout, probability: 0.6, magnitude: 8}
    - {op: sharpness, probability: 0.4, magnitude: 8}
  - - {op: rotate, probability: 0.4, magnitude: 8}
    - {op: sharpness, probability: 0.4, magnitude: 2}
    - {op: rotate, probability: 0.8, magnitude: 10}
  - - {op: translate_y, probability: 1.0, magnitude: 8}
    - {op: autocontrast, probability: 0.8, magnitude: 2}
  - - {op: autocontrast, probability: 0.4, magnitude: 6}
    - {op: shear_x, probability: 0.8, magnitude: 8}
    - {op: brightness, probability: 0.0, magnitude: 10}
  - - {op: solarize_add, probability: 0.2, magnitude: 6}
    - {op: contrast, probability: 0.0, magnitude: 10}
    - {op: autocontrast, probability: 0.6, magnitude: 0}
  - - {op: cutout, probability: 0.2, magnitude: 0}
    - {op: solarize, probability: 0.8, magnitude: 8}
    - {op: color, probability: 1.0, magnitude: 4}
  - - {op: translate_y, probability: 0.0, magnitude: 4}
    - {op: equalize, probability: 0.6, magnitude: 8}
    - {op: solarize, probability: 0.0, magnitude: 10}
  - - {op: translate_y, probability: 0.2, magnitude: 2}
    - {op: shear_y, probability: 0.8, magnitude: 8}
    - {op: rotate, probability: 0.8, magnitude: 8}
  - - {op: cutout, probability: 0.8, magnitude: 8}
    - {op: brightness, probability: 0.8, magnitude: 8}
    - {op: cutout, probability: 0.2, magnitude: 2}
  - - {op: color, probability: 0.8, magnitude: 4}
    - {op: translate_y, probability: 1.0, magnitude: 6}
    - {op: rotate, probability: 0.6, magnitude: 6}
  - - {op: rotate, probability: 0.6, magnitude: 10}
    - {op: box_cutout, probability: 1.0, magnitude: 4}
    - {op: cutout, probability: 0.2, magnitude: 8}
  - - {op: rotate, probability: 0.0, magnitude: 0}
    - {op: equalize, probability: 0.6, magnitude: 6}
    - {op: shear_y, probability: 0.6, magnitude: 8}
  - - {op: brightness, probability: 0.8, magnitude: 8}
    - {op: autocontrast, probability: 0.4, magnitude: 2}
    - {op: brightness, probability: 0.2, magnitude: 2}
  - - {op: translate_y, probability: 0.4, magnitude: 8}
    - {op: solarize, probability: 0.4, magnitude: 6}
    - {op: solarize_add, probability: 0.2, magnitude: 10}
  - - {op: contrast, probability: 1.0, magnitude: 10}
    - {op: solarize_add, probability: 0.2, magnitude: 8}
    - {op: equalize, probability: 0.2, magnitude: 4}
flip: 0.5
scale: [0.8, 1.2]
provenance:
  paper: arXiv 1906.11172
  table: tensorflow/tpu, models/official/detection/utils/autoaugment_utils.py
  data: COCO
