"""From a sweep file and its overrides to validated settings. Only `plan` needs torch."""
