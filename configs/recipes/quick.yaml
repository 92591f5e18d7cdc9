# For your own folder, with no editing: about ten minutes on two CPU cores.
model:
  backbone: resnet18.a1_in1k
  channels: 64
  first_level: 3
  extra_levels: false
  anchors: kmeans
  retinanet: {convs: 2, matching: adaptive, class_loss: quality, box_loss: giou, box_weight: 2}
  faster_rcnn: {train_proposals: 500, eval_proposals: 300, sampled_regions: 64, hidden: 256}
data:
  image_size: 256
train:
  max_steps: 1500
  batch_size: 8
  optimizer: adamw
  lr: 0.001
  backbone_lr_factor: 0.3
  weight_decay: 0.05
  warmup_steps: 50
eval:
  times: 3
augment: baseline
