"""The parts that put a sweep into a Ray Tuner."""
