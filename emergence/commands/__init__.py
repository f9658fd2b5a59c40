"""The subcommands. Each file is one command, and has a `main(arguments)`."""
