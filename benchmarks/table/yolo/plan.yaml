# The policies of the table, and the order in which their runs are trained.
policies:
  baseline: baseline
  paste: paste

  # A D-optimal design over the search's switches. A number is the strength.
  mix-01: [paste, fill, scale, shift, mosaic, hsv, rotate, quarter_turn, cutout, in_boxes, mixup, ellipse_boxes, 1.5]
  mix-02: [paste, paste_many, paste_varied, mosaic, vertical_flip, in_boxes, mixup, off_late, 1.5]
  mix-03: [paste, paste_many, paste_varied, fill, shift, hsv, quality, rare, cutout, off_late, 1.5]
  mix-04: [paste, paste_varied, fill, scale, hsv, quality, rotate, vertical_flip, crop, mixup, off_late, ellipse_boxes, 1.5]
  mix-05: [paste, paste_many, shift, mosaic, rotate, rare, crop, off_late, ellipse_boxes, 1.5]
  mix-06: [paste, paste_varied, scale, shift, quality, rotate, in_boxes, ellipse_boxes, 1.5]
  mix-07: [paste, fill, quality, quarter_turn, mixup, off_late, 1.5]
  mix-08: [paste, paste_many, paste_varied, rare]
  mix-09: [paste, paste_many, scale, hsv, rotate, cutout, off_late, ellipse_boxes, 1.5]
  mix-10: [paste, scale, shift, hsv, rare, in_boxes, mixup, off_late, 1.5]
  mix-11: [paste, paste_varied, fill, shift, hsv, crop, 1.5]
  mix-12: [fill, scale, rare, cutout, crop, mixup, 1.5]
  mix-13: [paste, paste_varied, hsv, rotate, vertical_flip, quarter_turn, rare, ellipse_boxes]
  mix-14: [paste, paste_many, fill, scale, mosaic, hsv, quality]
  mix-15: [paste, fill, shift, rotate, vertical_flip, cutout, off_late, ellipse_boxes]
  mix-16: [paste, paste_varied, fill, scale, mosaic, rotate, rare, off_late, ellipse_boxes]
  mix-17: [paste, paste_varied, mosaic, hsv, cutout, off_late]
  mix-18: [fill, scale, shift, mosaic, hsv, vertical_flip, off_late, 1.5]
  mix-19: [paste, paste_many, paste_varied, fill, scale, shift, rotate, mixup, off_late, ellipse_boxes]
  mix-20: [shift, mosaic, hsv, quality, rotate, mixup, ellipse_boxes]
  mix-21: [fill, hsv, rotate, in_boxes, crop, off_late, ellipse_boxes]
  mix-22: [paste, paste_varied, shift, off_late]
  mix-23: [scale, shift, quarter_turn, cutout, crop, off_late]
  mix-24: [fill, quality, rare, off_late]

# Each line is trained on every data set. A trial goes on from `baseline` for a quarter of `steps`.
runs:
  - {steps: 2000, seeds: [0], policies: [baseline, mix-16]}
  - {steps: 800, seeds: [0], policies: all}
  - {steps: 800, seeds: [0], trial: true, policies: all}
  - {steps: 800, seeds: [1], policies: [baseline]}
  - {steps: 2000, seeds: [0], policies: [paste]}
