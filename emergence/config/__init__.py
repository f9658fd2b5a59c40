"""Config files and command lines, parsed in one way for all commands."""
