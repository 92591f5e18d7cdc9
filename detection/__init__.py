"""Read data, train detectors, and measure them."""
