"""Datasets as files: the manifest, the index, the record codec, and readers and writers."""
