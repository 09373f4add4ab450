"""Records as words and numbers, and typed text as records, for the window and the command line."""
