"""Turn many runs into onsets with intervals, figures and one page. Nothing here imports torch."""
