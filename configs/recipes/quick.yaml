# For your own folder, with no editing: a few minutes on two CPU cores.
model:
  arch: yolo
  backbone: mobilenetv3_large_100.ra_in1k
  frozen_stages: 2
  channels: 64
  pyramid_norm: batch
  first_level: 3
  extra_levels: false
  anchors: kmeans
  yolo: {convs: 1, bins: 12}
  retinanet: {convs: 1, matching: adaptive, box_loss: giou}
  faster_rcnn: {train_proposals: 500, eval_proposals: 300, sampled_regions: 64, hidden: 256}
  mask_rcnn: {train_proposals: 500, eval_proposals: 300, sampled_regions: 64, hidden: 256, convs: 2}
data:
  image_size: 320
  window: auto
train:
  max_steps: 2000
  batch_size: 8
  optimizer: adamw
  lr: 0.002
  backbone_lr_factor: 0.1
  weight_decay: 0.05
  warmup_steps: 50
eval:
  times: 2
  min_score: 0.02
augment: paste
