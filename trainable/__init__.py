"""One run of adversarial training. Importing this package alone loads no torch."""
