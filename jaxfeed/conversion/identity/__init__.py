"""Tells whether a conversion is one that has been run before. In doubt, it is not."""
