"""What rearranges or transforms rows, a file for each view."""
