"""Files of pixels become 8-bit RGB."""
