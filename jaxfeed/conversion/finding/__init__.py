"""Finds which files an input stands for, and which split and class each belongs to."""
