"""What settings are made of, how layers of them merge, and what identifies a run."""
