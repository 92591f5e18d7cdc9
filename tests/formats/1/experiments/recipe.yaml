model:
  backbone: lcnet_035
  pretrained: false
  frozen_stages: 4
  channels: 8
  pyramid_norm: true
  extra_levels: false
  anchors: kmeans
  retinanet: {convs: 1, matching: adaptive, class_loss: quality, box_loss: giou}
data: {image_size: 64}
train: {max_steps: 24, batch_size: 2, optimizer: adamw, lr: 0.01, precision: fp32, device: cpu}
eval: {times: 1, min_score: 0.001, max_detections: 20}
