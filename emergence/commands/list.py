"""List the configs, sweeps, languages, metrics, networks and interventions."""

import argparse
import shutil
import textwrap

from emergence.config.catalogue import KINDS, catalogue

USES = {
    "configs": "emergence fit --config NAME",
    "sweeps": "emergence sweep NAME",
    "languages": "--data.language NAME",
    "metrics": "--metrics.LABEL NAME",
    "networks": "--model.network NAME",
    "interventions": "--interventions.LABEL NAME",
}


def main(arguments: list[str]) -> None:
    """Run `emergence list`."""
    parser = argparse.ArgumentParser("emergence list", description=__doc__)
    parser.add_argument("kind", nargs="?", choices=KINDS, help="list only these")
    chosen, columns = parser.parse_args(arguments).kind, shutil.get_terminal_size((200, 0)).columns
    for kind in [chosen] if chosen else KINDS:
        entries = catalogue(kind)
        width = max(map(len, entries)) + 4
        print(f"{kind.capitalize()}: {USES[kind]}")
        for name, text in entries.items():
            print(
                f"  {name}".ljust(width)
                + textwrap.shorten(text, max(40, columns - width), placeholder=" ...")
            )
        print()
