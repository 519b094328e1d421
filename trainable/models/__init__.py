"""Networks that take pixels in [0,1]."""
