"""Static functions in files: what a call checks, runs, writes and returns."""
