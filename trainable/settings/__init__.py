"""The settings of one run: their types, how layers of them merge, and what identifies them."""
