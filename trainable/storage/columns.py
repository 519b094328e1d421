"""The names that a user's axis or attack may not take."""

# Columns of runs.parquet beside those of the settings and the tests.
RESERVED_COLUMNS = frozenset(
    "run_id name cell epsilon epochs seed role candidate candidate_state candidate_score tuning "
    "outcome epochs_done collapse_epoch rescues rescue_passes train_seconds probe_seconds "
    "forward_passes backward_passes peak_memory_gb device shared_gpu precision_used classes "
    "selected_epoch selected_averaged selected_by aims_for_robustness beats_majority val_majority "
    "val_clean val_pgd val_cascade candidate_scored_by masking error metric train_passes "
    "guard_share collapse_batch val_short_cascade lowest pretrained_digest".split()
)
