"""Tells whether two functions are the same: by their code, and the values that they refer to."""
