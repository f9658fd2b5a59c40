"""The `emergence` command: it finds a subcommand, and shows a user's mistakes as one line."""

import ast
import importlib
import signal
import sys
from pathlib import Path

from emergence import commands
from emergence.core import signals
from emergence.core.exports import module_names
from emergence.errors import exiting_in_one_line, require


def usage() -> str:
    """List the commands and what each does, without importing them."""
    lines = ["usage: emergence COMMAND [--help] ...", ""]
    for name in module_names(commands.__name__):
        source = Path(commands.__file__).with_name(f"{name}.py").read_bytes()
        lines.append(f"  {name:10}{(ast.get_docstring(ast.parse(source)) or '').splitlines()[0]}")
    return "\n".join(lines)


def main() -> None:
    """Run the command that the arguments name."""
    # A job's locale may be ASCII, and a grammar's words need not be.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(usage())
        return
    if name in ("fit", "fork"):
        # Importing torch takes seconds, and SLURM's warning signal would kill the process if it
        # arrived in that time.
        signals.catch(signal.SIGUSR1)
    with exiting_in_one_line():
        known = module_names(commands.__name__)
        require(name in known, f"{name!r} is not a command; choose from {', '.join(known)}")
        importlib.import_module(f"{commands.__name__}.{name}").main(arguments)


if __name__ == "__main__":
    main()
