format: 1
name: kept
sub_policies:
  - - {op: rotate, probability: 0.6, magnitude: 10}
    - {op: equalize, probability: 0.8, magnitude: 10}
  - - {op: translate_y_in_boxes, probability: 0.6, magnitude: 6}
flip: 0.5
scale: [0.8, 1.2]
off_for_last: 0.1
provenance: {data: generated shapes}
