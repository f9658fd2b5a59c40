from . import callbacks as callbacks
from . import datamodules as datamodules
from . import lightning_modules as lightning_modules
from .run.results import read_metrics as read_metrics
from .run.results import read_onsets as read_onsets
from .training.fitting import fit as fit
from .training.forking import fork as fork
