"""Which row comes where: integer arithmetic on arrays of positions, with no I/O."""
