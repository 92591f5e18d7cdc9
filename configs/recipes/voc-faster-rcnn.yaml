# The transfer experiment of Zoph et al. 2019: Faster R-CNN with ResNet-101 on Pascal VOC.
# It starts from ImageNet weights; the paper starts from a COCO detector, which --from gives.
# The size and schedule are this project's own.
model:
  arch: faster_rcnn
  backbone: resnet101
data:
  image_size: 800
train:
  epochs: 18
  batch_size: 16
  micro_batch_size: 8
  optimizer: sgd
  lr: 0.02
  weight_decay: 0.0001
  warmup_steps: 500
  schedule: step
  milestones: [0.67, 0.89]
eval:
  metric: voc07
  times: 6
augment: v0
