format: 1
seed: 0
start_from: null
model:
  arch: retinanet
  backbone: lcnet_035
  pretrained: false
  frozen_stages: 4
  norm: null
  channels: 8
  pyramid_norm: true
  first_level: null
  extra_levels: false
  anchors: kmeans
  anchors_per_level: 3
  dropblock: 0.0
  dropblock_size: 5
  retinanet:
    convs: 1
    matching: adaptive
    positive_iou: 0.5
    negative_iou: 0.4
    class_loss: quality
    focal_alpha: 0.25
    focal_gamma: 2.0
    box_loss: giou
    box_weight: 2.0
  faster_rcnn:
    train_proposals: 200
    eval_proposals: 100
    sampled_anchors: 256
    sampled_regions: 32
    hidden: 128
  ssd:
    positive_iou: 0.5
    negatives_per_positive: 3
data:
  path: ../data
  images: null
  image_size: 64
  square: false
  train_split: null
  val_split: null
  train_size: null
  voc_origin: 0
  skip_unreadable: false
  cache_mb: 2048
train:
  epochs: null
  max_steps: 4
  batch_size: 2
  micro_batch_size: null
  optimizer: sgd
  lr: 0.0005
  backbone_lr_factor: 1.0
  weight_decay: 0.05
  warmup_steps: 30
  schedule: cosine
  milestones:
  - 0.67
  - 0.89
  clip_norm: 10.0
  ema: 0.0
  precision: fp32
  device: cpu
  compile: false
  workers: null
  save_seconds: 60.0
  timeout_minutes: 30.0
eval:
  metric: coco
  times: 2
  batch_size: 8
  min_score: 0.001
  max_detections: 5
augment:
  format: 1
  name: kept
  description: ''
  sub_policies:
  - - op: rotate
      probability: 0.6
      magnitude: 10
      box_rule: null
    - op: equalize
      probability: 0.8
      magnitude: 10
  - - op: translate_y_in_boxes
      probability: 0.6
      magnitude: 6
      divisor: 3.0
  steps: []
  flip: 0.5
  scale:
  - 0.8
  - 1.2
  box_rule: corners
  min_visible: 0.0
  min_side_px: 1.0
  pixels: relative
  interpolation: linear
  off_for_last: 0.1
  provenance:
    data: generated shapes
