"""Results: their tables, and the run folders in which they are saved, opened, merged and gated."""
