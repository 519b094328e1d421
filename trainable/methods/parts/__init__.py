"""What several papers' methods share."""
