"""Code of a user's own: what it consists of, what identifies it, and how it is run."""
