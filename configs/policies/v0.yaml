format: 1
description: The policy learned on COCO that gave the paper's results (Zoph et al. 2019).
sub_policies:
  - - {op: translate_x, probability: 0.6, magnitude: 4}
    - {op: equalize, probability: 0.8, magnitude: 10}
  - - {op: translate_y_in_boxes, probability: 0.2, magnitude: 2}
    - {op: cutout, probability: 0.8, magnitude: 8}
  - - {op: sharpness, probability: 0.0, magnitude: 8}
    - {op: shear_x, probability: 0.4, magnitude: 0}
  - - {op: shear_y, probability: 1.0, magnitude: 2}
    - {op: translate_y_in_boxes, probability: 0.6, magnitude: 6}
  - - {op: rotate, probability: 0.6, magnitude: 10}
    - {op: color, probability: 1.0, magnitude: 6}
flip: 0.5
scale: [0.8, 1.2]
provenance:
  paper: arXiv 1906.11172
  table: tensorflow/tpu, models/official/detection/utils/autoaugment_utils.py
  data: COCO
