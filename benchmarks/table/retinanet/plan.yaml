# The policies of the table, and the order in which their runs are trained.
policies:
  baseline: baseline
  paste: paste
  v0: v0
  ultralytics: ultralytics

  # One family at a time.
  no-jitter: {scale: 1}
  wide-scale: {scale: [0.55, 1.45]}
  fill: {steps: [&fill {op: scale_and_fill, scale: [0.6, 1.3]}], scale: 1, off_for_last: 0.15}
  rare: {steps: [{op: rare_classes, probability: 0.5}]}
  shift:
    steps: [&shift {op: affine, probability: 0.6, degrees: 0, translate: [-0.15, 0.15]}]
  rotate:
    steps: [{op: affine, probability: 0.5, degrees: [-15, 15], shear: [-0.1, 0.1]}]
    box_rule: ellipse
    off_for_last: 0.15
  upside-down: {steps: [random_vertical_flip]}
  mosaic:
    steps:
      - {op: sequence, probability: 0.5, steps: [mosaic, {op: scale_jitter, scale: [1.5, 2.2]}]}
    min_visible: 0.1
    off_for_last: 0.15
  colour:
    steps:
      - &colour
        op: sequence
        probability: 0.7
        steps:
          - {op: brightness, factor: [0.7, 1.3]}
          - {op: contrast, factor: [0.7, 1.3]}
          - {op: color, factor: [0.5, 1.5]}
          - {op: random_adjust_hue, max_delta: 0.03, probability: 0.5}
  quality:
    steps:
      - op: one_of
        probability: 0.4
        steps:
          - {op: gaussian_blur, magnitude: [2, 7]}
          - {op: motion_blur, magnitude: [2, 7]}
          - {op: gaussian_noise, magnitude: [1, 6]}
          - {op: jpeg, magnitude: [3, 9]}

  # One of paste's parameters at a time.
  paste-many: {steps: [{op: paste, probability: 0.9, count: [8, 24]}], off_for_last: 0.15}
  paste-rare: {steps: [{op: paste, probability: 0.9, rare_classes: 0.7}], off_for_last: 0.15}
  paste-varied:
    steps:
      - {op: paste, probability: 0.9, flip: 0.5, degrees: [-10, 10], box_rule: ellipse, recolour: 0.25}
    off_for_last: 0.15
  paste-near:
    steps: [{op: paste, probability: 0.9, drift: [1, 0.08], scale: [0.85, 1.15]}]
    off_for_last: 0.15
  paste-small: {steps: [{op: paste, probability: 0.9, scale: [0.35, 1.1]}], off_for_last: 0.15}
  paste-foreground: {steps: [{op: paste, probability: 0.9, shape: foreground}], off_for_last: 0.15}
  paste-context:
    steps: [{op: paste, probability: 0.9, margin: 0.35, neighbours: keep}]
    off_for_last: 0.15
  paste-empty:
    steps: [{op: paste, probability: 0.9, empty_patches: [1, 4], hide: 0.15}]
    off_for_last: 0.15

  # Together.
  paste-full:
    steps:
      - &full
        op: paste
        probability: 0.9
        count: [4, 16]
        scale: [0.5, 1.3]
        rare_classes: 0.5
        flip: 0.5
        recolour: 0.2
        margin: 0.15
        neighbours: keep
        empty_patches: [0, 2]
    off_for_last: 0.1
  paste-full-fill: {steps: [*fill, *shift, *full, *colour], scale: 1, off_for_last: 0.1}

# Each line is trained on every data set. A trial goes on from `baseline` for a quarter of `steps`.
runs:
  - {steps: 800, seeds: [0], policies: [baseline, paste, paste-full, paste-full-fill, fill]}
  - {steps: 800, seeds: [1, 2, 3, 4], policies: [baseline, paste], data: [bccd, cards, raccoon]}
  - {steps: 2400, seeds: [0], policies: [baseline, paste-full-fill]}
  - steps: 800
    seeds: [0]
    policies: [paste-many, paste-rare, paste-varied, paste-context, paste-small, paste-near,
      paste-foreground, paste-empty, shift, colour, mosaic, rotate, rare, no-jitter, ultralytics, v0,
      wide-scale, quality, upside-down]
  - {steps: 2400, seeds: [0], policies: [paste]}
  - {steps: 800, seeds: [1, 2], policies: [baseline, paste]}
  - {steps: 800, seeds: [0], trial: true, policies: all}
