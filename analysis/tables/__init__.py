"""Tables: what goes into each cell, how the cells are laid out, and the formats."""
