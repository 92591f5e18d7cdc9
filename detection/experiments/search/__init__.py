"""Learn an augmentation policy from the training split alone."""
