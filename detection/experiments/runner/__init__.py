"""One runner for every experiment: jobs in, scores out, on all cores, GPUs or machines."""
