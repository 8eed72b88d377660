"""Subsets and packing plans on disk, without their records. docs/format.md describes them."""
