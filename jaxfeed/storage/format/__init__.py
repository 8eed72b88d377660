"""The stored format: the manifest, and how a row becomes the bytes of a record."""
