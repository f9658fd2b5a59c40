"""Write a run's model as a folder that transformers and TransformerLens load."""

import argparse
from pathlib import Path

from emergence.datamodules.files.hub import import_extra
from emergence.errors import require
from emergence.run.folder import RunFolder


def main(arguments: list[str]) -> None:
    """Run `emergence export`. It writes nothing if transformers has no equivalent model."""
    parser = argparse.ArgumentParser("emergence export", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("target", metavar="FOLDER", type=Path, help="a new or empty folder")
    add("--step", type=int, help="one that has a snapshot; by default, the last")
    add("--trust", action="append", default=[], metavar="MODULE", help="a plug-in of the run's")
    options = parser.parse_args(arguments)
    folder = RunFolder(options.run)
    folder.record()  # Refuse a folder that holds no run, before the slow imports.
    import_extra()
    # These import torch, which --help does not need.
    from emergence.analyzing.requests import run_stream
    from emergence.config.data import trust
    from emergence.lightning_modules.adapters.huggingface.export import export
    from emergence.lightning_modules.loading import load_run

    trust(options.trust)
    model = load_run(folder, options.step, options.trust)
    require(
        not model.interventions,
        f"the model of {folder.path} has an intervention at this step, which transformers cannot "
        "hold; give --step one before it starts or after it ends",
    )
    stream = run_stream(folder, options.trust)
    kind = export(model, stream, options.target.expanduser())
    print(f"Wrote a {kind} and its tokenizer to {options.target}.")
