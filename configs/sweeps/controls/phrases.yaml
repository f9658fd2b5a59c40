# Five seeds of phrases, each beside its control.
# The recipe was not tuned on these seeds. After any change to it, take five new ones.
base: phrases
set:
  analysis.figures: false
grid:
  data.language.inventories: [null, 1]
seeds: [101, 102, 103, 104, 105]
