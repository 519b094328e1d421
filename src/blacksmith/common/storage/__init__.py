"""Run folders and the file layer under them. Nothing here imports torch."""
