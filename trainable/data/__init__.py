"""Data sets: read once into bytes, split, and served a batch at a time."""
