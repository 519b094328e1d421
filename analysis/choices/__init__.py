"""What users choose about a table or a figure: its options, runs, names and colours."""
