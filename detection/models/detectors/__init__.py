"""One file a detector. Every file here is loaded, and registers its own."""
