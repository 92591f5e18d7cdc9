# A small detector from scratch on generated shapes. It downloads nothing.
model:
  backbone: test_resnet
  pretrained: false
  channels: 48
  extra_levels: false
  anchors: kmeans
  retinanet: {convs: 1, matching: adaptive, class_loss: quality, box_loss: giou, box_weight: 2}
  faster_rcnn: {train_proposals: 200, eval_proposals: 100, sampled_regions: 32, hidden: 128}
  mask_rcnn: {train_proposals: 200, eval_proposals: 100, sampled_regions: 32, hidden: 128, convs: 2}
data:
  path: builtin:shapes
  image_size: 128
train:
  max_steps: 500
  batch_size: 16
  optimizer: adamw
  lr: 0.004
  weight_decay: 0.05
  warmup_steps: 30
augment: baseline
