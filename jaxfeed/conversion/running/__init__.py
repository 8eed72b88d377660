"""Running a conversion: plan tasks, run them anywhere, and commit their receipts."""
