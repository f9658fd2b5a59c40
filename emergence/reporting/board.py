"""Serve TensorBoard with a first page that shows each headline score as it was measured.

By default TensorBoard smooths a curve, which delays an onset, and leaves outliers out of its range.
Beside a flat null, the rise itself is the outlier.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tensorboard import program

from emergence.errors import UserError, require
from emergence.onsets import Stages, timed_scores
from emergence.run.folder import RunFolder
from emergence.run.glossary import headlines, meanings
from emergence.run.reading import run_paths

MOST_PINS = 10
RUNS_READ = 50

SETTINGS = {"ignoreOutliers": False, "scalarSmoothing": 0, "timeSeriesCardMinWidth": 435}
SETTINGS |= {"timeSeriesSettingsPaneOpened": False}
COLOUR_GROUPS = r"^.*(null)$|^(.*)seed=\d+/|^(.*)$"
"""Runs share a colour if this captures the same from their names: all nulls, and all seeds."""


def pinned_scores(home: Path) -> list[str]:
    """The headline scores of a folder's runs, the distance to each best oracle, and the loss."""
    scores: list[str] = []
    for folder in map(RunFolder, islice(run_paths(home), RUNS_READ)):
        with suppress(UserError):  # TensorBoard still shows what a damaged run has logged.
            rules = folder.onset_rules()
            scores += headlines(meanings(folder.definitions(), timed_scores(rules)))
            scores += [rule.scalars[-1] for rule in rules if isinstance(rule, Stages)]
    return [*list(dict.fromkeys(scores))[: MOST_PINS - 1], "train/loss"]


def first_page(home: Path) -> bytes:
    """A page that stores the settings in the browser, and goes on to the pinned charts."""
    cards = [{"plugin": "scalars", "tag": score} for score in pinned_scores(home)]
    query = {
        "pinnedCards": json.dumps(cards),
        "smoothing": 0,
        "runColorGroup": f"regex:{COLOUR_GROUPS}",
    }
    # The hash holds the settings of the older pages, such as Custom Scalars.
    address = f"./?{urlencode(query)}#timeseries&_smoothingWeight=0"
    return f"""<!doctype html><title>emergence</title><script>
const key = "_tb_global_settings", own = JSON.parse(localStorage.getItem(key) || "{{}}");
localStorage.setItem(key, JSON.stringify({{...own, ...{json.dumps(SETTINGS)}}}));
localStorage.setItem("_ignoreYOutliers", "false");
location.replace({json.dumps(address)});
</script>""".encode()


def serve(home: Path, options: list[str]) -> None:
    """Serve a folder until Ctrl-C. The options are TensorBoard's own."""
    require(home.is_dir(), f"{home} is not a folder")

    def server(tensorboard: Callable, flags: Any) -> program.WerkzeugServer:
        def application(request: dict[str, Any], respond: Callable) -> Iterable[bytes]:
            if request["PATH_INFO"] != f"{flags.path_prefix}/" or request.get("QUERY_STRING"):
                return tensorboard(request, respond)
            respond("200 OK", [("Content-Type", "text/html"), ("Cache-Control", "no-store")])
            return [first_page(home)]

        return program.create_port_scanning_werkzeug_server(application, flags)

    board = program.TensorBoard(server_class=server)
    # By default, it keeps only ten of each run's pictures.
    board.configure(
        ["emergence watch", f"--logdir={home}", "--samples_per_plugin=images=100", *options]
    )
    require(not board.main(), "TensorBoard could not start; its message above says why")
