"""Finds the type of each field from its values, or fits them to a declared one."""
