"""Many runs: sweep files, searches, and their launch on Ray."""
