"""ManiFool (Kanbak et al. 2018) for detectors: how small an affine change loses an object."""
