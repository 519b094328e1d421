"""A sweep's folder. Reading it needs neither torch nor Ray."""
