format: 1
name: baseline
description: No policy that the search tried on shapes beat this one.
flip: 0.5
scale: [0.8, 1.2]
box_rule: corners
min_visible: 0.0
min_side_px: 1.0
pixels: relative
interpolation: linear
off_for_last: 0.0
provenance:
  made_by: detaug 0.1.0.dev0 search
  method: auto
  budget: 5.0
  seed: 0
  trials: 5
  data: shapes
  split: train
  images: 12
  classes: [circle, square, triangle]
  data_checksum: 158e0172ee59d894
  model: retinanet, lcnet_035
  pretrained: false
  image_size: 64
  steps: 24
  batch_size: 2
  finalist: colour, mosaic, rotate, shift, scale, no_flip, ellipse_boxes, off_late
  confirmation:
    protocol: coco
    seeds: [1002]
    baseline_map: 0.0127
    gain: -0.0007
    gain_interval: null
    verdict: null
