"""Run the GPU tests and benchmarks, and write one report: python benchmarks/check_gpu.py

It uses no network, and ends within nine minutes. Each part runs whatever became of the others.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryFile

CHECKOUT = Path(__file__).resolve().parents[1]
SECONDS = 525
LEAST_SECONDS = 20
"""A part may use whatever time is left, but for this much for each part after it."""

TESTS = {
    "every metric, network and intervention against the CPU": "test_values",
    "float32 and bf16": "test_precision",
    "resuming": "test_resuming",
    "NCCL": "test_collectives",
    "each ZeRO stage": "test_zero",
}
BENCHMARKS = ("published_llama", "stack_vs_processes")
MACHINE = (
    "import torch.utils.collect_env as it; it.get_pip_packages = lambda *_: ('', ''); it.main()"
)


def parts(device: str) -> dict[str, list[str]]:
    """The arguments to Python for each part."""
    tests = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    found = {"the machine": ["-c", MACHINE]}
    found |= {name: [*tests, "tests/devices/test_gpu.py", "-k", own] for name, own in TESTS.items()}
    # A CPU would take half an hour over the sweeps, so it counts the stack's operators instead.
    rows = BENCHMARKS if device != "cpu" else (BENCHMARKS[0], "stack_operators")
    return found | {row: ["benchmarks/run.py", row, f"--device={device}"] for row in rows}


def run_part(arguments: list[str], environment: dict[str, str], seconds: float) -> tuple[str, str]:
    """Run a part, and return its verdict and its output."""
    with TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=CHECKOUT,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            verdict = "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            verdict = "OUT OF TIME"
        output.seek(0)
        text = output.read()
    if verdict == "passed" and " skipped" in text:
        verdict = "passed in part" if " passed" in text else "NOT RUN"
    return verdict, text


def check(all_parts: dict[str, list[str]], device: str, report: Path, seconds: float) -> bool:
    """Run the parts in turn, rewrite the report after each, and return whether all passed."""
    # The parts start ranks of their own, so they must not take themselves for a job's tasks.
    environment = {name: value for name, value in os.environ.items() if name[:6] != "SLURM_"}
    environment |= {"EMERGENCE_TEST_DEVICE": device, "HF_HUB_OFFLINE": "1"}
    end, rows, outputs = time.monotonic() + seconds, [], []
    for number, (name, arguments) in enumerate(all_parts.items(), 1):
        began = time.monotonic()
        limit = end - began - LEAST_SECONDS * (len(all_parts) - number)
        verdict, text = run_part(arguments, environment, max(limit, 1))
        rows.append(f"| {name} | {verdict} | {time.monotonic() - began:.0f} s |")
        outputs.append(f"## {name}\n\n````\n{text.strip()}\n````\n")
        table = [f"# Check on {device}\n", "| part | result | time |", "|---|---|---|", *rows, ""]
        report.write_text("\n".join(table + outputs), encoding="utf-8")
        print(rows[-1], flush=True)
    return all("| passed" in row for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu rehearses the check")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"))
    options = parser.parse_args()
    passed = check(parts(options.device), options.device, options.output, SECONDS)
    print(f"The report is in {options.output}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
