format: 1
description: The five sub-policies of v0 and fifteen more, learned on COCO.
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
  - - {op: color, probability: 0.0, magnitude: 0}
    - {op: shear_x_in_boxes, probability: 0.8, magnitude: 4}
  - - {op: shear_y_in_boxes, probability: 0.8, magnitude: 2}
    - {op: flip_in_boxes, probability: 0.0, magnitude: 10}
  - - {op: equalize, probability: 0.6, magnitude: 10}
    - {op: translate_x, probability: 0.2, magnitude: 2}
  - - {op: color, probability: 1.0, magnitude: 10}
    - {op: translate_y_in_boxes, probability: 0.4, magnitude: 6}
  - - {op: rotate, probability: 0.8, magnitude: 10}
    - {op: contrast, probability: 0.0, magnitude: 10}
  - - {op: cutout, probability: 0.2, magnitude: 2}
    - {op: brightness, probability: 0.8, magnitude: 10}
  - - {op: color, probability: 1.0, magnitude: 6}
    - {op: equalize, probability: 1.0, magnitude: 2}
  - - {op: cutout_in_boxes, probability: 0.4, magnitude: 6}
    - {op: translate_y_in_boxes, probability: 0.8, magnitude: 2}
  - - {op: color, probability: 0.2, magnitude: 8}
    - {op: rotate, probability: 0.8, magnitude: 10}
  - - {op: sharpness, probability: 0.4, magnitude: 4}
    - {op: translate_y_in_boxes, probability: 0.0, magnitude: 4}
  - - {op: sharpness, probability: 1.0, magnitude: 4}
    - {op: solarize_add, probability: 0.4, magnitude: 4}
  - - {op: rotate, probability: 1.0, magnitude: 8}
    - {op: sharpness, probability: 0.2, magnitude: 8}
  - - {op: shear_y, probability: 0.6, magnitude: 10}
    - {op: equalize_in_boxes, probability: 0.6, magnitude: 8}
  - - {op: shear_x, probability: 0.2, magnitude: 6}
    - {op: translate_y_in_boxes, probability: 0.2, magnitude: 10}
  - - {op: solarize_add, probability: 0.6, magnitude: 8}
    - {op: brightness, probability: 0.8, magnitude: 10}
flip: 0.5
scale: [0.8, 1.2]
provenance:
  paper: arXiv 1906.11172
  table: tensorflow/tpu, models/official/detection/utils/autoaugment_utils.py
  data: COCO
