"""Beam jobs, and the plain per-shard functions that they wrap."""
