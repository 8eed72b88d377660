"""The input formats, one file each. `registry` lists them."""
