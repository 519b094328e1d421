"""An open sweep: what is known of its runs, and which starts next. Nothing here needs Ray."""
