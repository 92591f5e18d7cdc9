"""Box-aware image augmentation."""
