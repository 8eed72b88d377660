"""Datasets on a disk."""
