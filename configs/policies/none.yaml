format: 1
description: No augmentation, only resizing and padding.
flip: 0
scale: [1, 1]
