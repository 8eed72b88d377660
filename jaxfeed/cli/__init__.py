"""The command line: argument parsing and printing, a file for each command."""
