format: 1
description: Left-right flip and 0.8 to 1.2 scale jitter.
flip: 0.5
scale: [0.8, 1.2]
