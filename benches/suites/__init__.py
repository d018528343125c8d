"""The comparisons that `benches/compare.py` runs, and the servers that they start."""
