# Fine-tune a COCO-trained D-FINE on your own folder. It is meant for a GPU.
start_from: hf:ustc-community/dfine-small-coco
data:
  image_size: 640
train:
  max_steps: 4000
  batch_size: 16
  optimizer: adamw
  lr: 0.0001
  backbone_lr_factor: 0.1
  weight_decay: 0.0001
  clip_norm: 0.1
  warmup_steps: 200
  ema: 0.999
eval:
  min_score: 0.01
augment: baseline
