"""Generated tasks that map an input to an output."""
