"""The types of fields: naming, widening and fitting them."""
