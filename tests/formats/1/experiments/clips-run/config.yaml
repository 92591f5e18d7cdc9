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
    box_weight: 1.0
  faster_rcnn:
    train_proposals: 2000
    eval_proposals: 1000
    sampled_anchors: 256
    sampled_regions: 512
    hidden: 1024
  ssd:
    positive_iou: 0.5
    negatives_per_positive: 3
data:
  path: /data/clips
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
  max_steps: 24
  batch_size: 2
  micro_batch_size: null
  optimizer: adamw
  lr: 0.01
  backbone_lr_factor: 1.0
  weight_decay: 0.0001
  warmup_steps: 500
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
  times: 1
  batch_size: 8
  min_score: 0.001
  max_detections: 20
augment:
  format: 1
  name: baseline
  description: Left-right flip and 0.8 to 1.2 scale jitter.
  sub_policies: []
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
  off_for_last: 0.0
  provenance: {}
