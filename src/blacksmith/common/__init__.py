"""What runs, sweeps and tables all need. Nothing here imports torch or Ray."""
