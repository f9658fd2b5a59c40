"""Make the archive of small run folders that a release must keep opening.

In a checkout of the release, with its own code installed:

    python PATH/TO/make_runs.py runs-VERSION.tar.xz

`runs-0.1.0.tar.xz` was made by commit 367e31e. An archive is never made again by later code.
"""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

TINY = """\
data:
  language:
    class_path: Documents
    init_args: {context: 24, subjects: 6, verbs: 6, objects: 6, connectors: 2, reliability: 0.9}
  batch_size: 8
model:
  network:
    class_path: Transformer
    init_args: {layers: 1, width: 8, heads: 2, dropout: 0.1}
  optimizer:
    class_path: torch.optim.AdamW
    init_args: {lr: 0.01}
  warmup: 3
metrics:
  validation:
    class_path: Validation
    init_args: {windows: 12, chunk: 4}
  induction:
    class_path: Induction
    init_args: {sequences: 4}
analysis: {per_decade: 2, figures: false}
trainer: {max_steps: 12, log_every_n_steps: 2, accelerator: cpu}
"""

INPUTS = {
    "tiny.yaml": TINY,
    "a.pcfg": "S -> 'a' S [0.4] | 'b' [0.6]\n",
    "pairs.tsv": "".join(f"{a} {b}\t{b} {a}\n" for a in "abcd" for b in "efg"),
    "text.txt": "the cat saw a bird and the dog ate a fish. " * 20,
    "task.tsv": "".join(f"{a}\t{b}\n" for a, b in zip("abcdef", "ghijkl", strict=True)),
    "sweep.yaml": "base: tiny.yaml\nset: {metrics.induction: null, data.language: Grammar, "
    "data.language.path: a.pcfg, data.language.context: 8}\n"
    "grid: {model.optimizer.lr: [0.01, 0.03]}\nseeds: 2\nscores: [validation/loss]\n",
}

SITE = """\
import os, socket
socket.gethostname = lambda: "host"
if step := os.environ.get("SIGNAL_AT_STEP"):
    from emergence.lightning_modules import LanguageModel

    def send(module, loss):
        if module.global_step == int(step):
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))

    LanguageModel.on_before_backward = send
if os.environ.get("DS_ACCELERATOR"):
    import deepspeed

    # DeepSpeed copies a script of its own into each checkpoint, which resuming does not read.
    deepspeed.DeepSpeedEngine._copy_recovery_script = lambda *_: None
"""


def save_hub(cache):
    """Two revisions of a tiny model, as the Hugging Face cache holds them."""
    from tests.tiny_hub import save_tiny

    repository = cache / "models--tiny--neox"
    (repository / "refs").mkdir(parents=True)
    for step, branch in ((8, "step8"), (64, "main")):
        save_tiny(repository / f"snapshots/{step:040}", "gpt_neox", step)
        (repository / "refs" / branch).write_text(f"{step:040}")


def make(home, scratch):
    for name, content in INPUTS.items():
        (home / name).write_text(content)
    (scratch / "sitecustomize.py").write_text(SITE)
    save_hub(home / "hub")
    environment = os.environ | {
        "PYTHONPATH": f"{Path.cwd()}:{scratch}",
        "EMERGENCE_CACHE": str(scratch / "cache"),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }

    def emergence(arguments, status=0, **variables):
        variables = {name: str(value) for name, value in variables.items()}
        command = [sys.executable, "-m", "emergence", *arguments.split()]
        done = subprocess.run(command, cwd=home, env=environment | variables)
        assert done.returncode == status, arguments

    fit = "fit --config tiny.yaml --run_dir runs/"
    emergence(f"{fit}finished")
    emergence("analyze runs/finished --metrics.hydra Hydra --metrics.hydra.prompts 4")
    emergence(f"{fit}killed --seed_everything 1", -9, SIGNAL_AT_STEP=7, SIGNAL=9)
    zero = "--seed_everything 2 --config strategy/zero2 --trainer.devices 2"
    stop = {"SIGNAL_AT_STEP": 4, "SIGNAL": int(signal.SIGTERM), "DS_ACCELERATOR": "cpu"}
    emergence(f"{fit}zero2 {zero}", 128 + signal.SIGTERM, **stop)
    emergence(f"{fit}extended --seed_everything 3 --trainer.max_steps 7")
    emergence(f"{fit}extended --seed_everything 3")
    pairs = "--data.language Pairs --data.language.path pairs.tsv --data.language.context 8"
    emergence(f"{fit}pairs {pairs} --metrics.induction=null")
    text = "--data.language.files text.txt --data.language.tasks task.tsv"
    emergence(
        f"{fit}text --data.language Text --data.language.tokenizer tiny/neox {text} "
        "--data.language.context 24 --data.language.held_out 0.5"
    )
    emergence(
        f"analyze tiny/neox --revisions step8,main=64 --tokens_per_step 10 --run_dir runs/hub "
        f"{text} --metrics.loss Validation --metrics.loss.windows 4"
    )
    emergence("sweep sweep.yaml --run_dir runs/sweep")
    emergence("report runs/sweep")
    # The logs name the interpreter's folder in their warnings.
    shutil.rmtree(home / "runs/sweep/logs")


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as scratch:
        make(Path(home), Path(scratch))
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(home, ".")
