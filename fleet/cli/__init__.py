"""The command line, which parses its words, calls a command and prints the result."""
