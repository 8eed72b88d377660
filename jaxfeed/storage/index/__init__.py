"""The index, which says where each record lies, how long it is, and what its checksum is."""
