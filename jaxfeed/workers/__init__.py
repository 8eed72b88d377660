"""Pools of threads and of worker processes."""
