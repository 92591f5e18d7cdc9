# The detector of every run in this table: `quick` at 256 px. It stays as it is, so that runs compare.
model:
  arch: yolo
  backbone: mobilenetv3_large_100.ra_in1k
  frozen_stages: 2
  channels: 64
  pyramid_norm: batch
  first_level: 3
  extra_levels: false
  yolo: {convs: 1, bins: 12}
data:
  image_size: 256
  window: auto
train:
  max_steps: 800
  batch_size: 8
  optimizer: adamw
  lr: 0.002
  backbone_lr_factor: 0.1
  weight_decay: 0.05
  warmup_steps: 50
eval:
  times: 1
  min_score: 0.02
