format: 1
description: Flip and 0.1 to 2.0 scale jitter, for long schedules.
flip: 0.5
scale: [0.1, 2.0]
