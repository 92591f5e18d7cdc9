format: 1
description: Baseline with TensorFlow's random crop and black patches, at their defaults.
steps:
  - {op: random_crop_image, min_object_covered: 1.0, min_area: 0.1, overlap_thresh: 0.3}
  - {op: random_black_patches, max_black_patches: 10, probability: 0.5, size_to_image_ratio: 0.1}
flip: 0.5
scale: [0.8, 1.2]
