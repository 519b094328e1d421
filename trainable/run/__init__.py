"""One run put together: its settings, what it needs, its training loop and its best weights."""
