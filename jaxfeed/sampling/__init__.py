"""Which rows make up each step, and the state that says so. No record is read for that."""
