"""Compute a metric's results on the untrained model once, for all ranks and all starts of a run."""

from collections.abc import Callable

import numpy as np
import torch

from emergence.callbacks.measuring.metric import Metric
from emergence.core.cache import cached
from emergence.core.classes import is_shipped
from emergence.core.content import content_key
from emergence.datamodules.stream import Stream
from emergence.lightning_modules.adapters.adapter import Adapter
from emergence.lightning_modules.model import Model

Arrays = dict[str, np.ndarray]


def on_untrained(
    metric: Metric, stream: Stream, model: Model, compute: Callable[[Model], Arrays]
) -> Arrays:
    """Return `compute(model.untrained())`, from the cache if another process has been here.

    The result may depend on the metric's settings and the stream, and on nothing else.
    """
    key = None
    # The code and files of a plug-in could change without a trace in its settings.
    shipped = all(is_shipped(type(each)) for each in (metric, stream.language, model))
    if shipped and not isinstance(model, Adapter):
        # Each of these can change the last bits.
        device = model.device
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        machine = [str(torch.__version__), hardware, torch.backends.cpu.get_cpu_capability()]
        data: list[object] = [stream.language, stream.objective, stream.masks]
        data += [stream.train_size, stream.seed, stream.control]
        key = content_key(
            [metric, data, model.description(), model.shape, machine, torch.get_num_threads()],
            *("callbacks", "datamodules", "lightning_modules"),
        )
    if key is None:
        return compute(model.untrained())
    return cached("nulls", key, lambda: compute(model.untrained()))
