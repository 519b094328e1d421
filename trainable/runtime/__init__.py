"""The process that a run lives in: its device, its random streams, its memory and its watchdog."""
