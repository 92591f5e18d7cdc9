# The main experiment of Zoph et al. 2019, with the settings of their released configuration.
model:
  arch: retinanet
  backbone: resnet50
  pretrained: false
  retinanet:
    positive_iou: 0.5
    negative_iou: 0.5
    focal_alpha: 0.25
    focal_gamma: 1.5
    box_loss: huber
    box_weight: 1.25  # their weight of 50, times Huber's 0.1, over four coordinates
data:
  image_size: 640
  square: true
train:
  epochs: 150
  batch_size: 64
  micro_batch_size: 16
  optimizer: sgd
  lr: 0.08
  weight_decay: 0.0001
  warmup_steps: 500
  schedule: step
  milestones: [0.7937, 0.9333]  # steps 220,000 and 258,700 of 277,200
eval:
  times: 30
augment: v0
