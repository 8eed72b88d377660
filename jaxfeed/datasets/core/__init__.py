"""The protocols of sources and views, and the reader that walks a tree of them."""
