"""Attacks for the probe and the tests. Each says, image by image, whether the model held."""
