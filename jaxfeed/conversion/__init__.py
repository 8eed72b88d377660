"""Converting: plan tasks over the inputs, run them anywhere, and commit their receipts."""
