# The detector of every run in the table. It stays as it is, so that all the runs compare.
model:
  backbone: mobilenetv3_large_100.ra_in1k
  frozen_stages: 2
  channels: 64
  pyramid_norm: true
  first_level: 3
  extra_levels: false
  anchors: kmeans
  retinanet: {convs: 1, matching: adaptive, box_loss: giou}
data:
  image_size: 256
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
