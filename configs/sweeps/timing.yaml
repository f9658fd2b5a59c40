# The quick run, evaluated every five steps as well as on the default schedule. The schedule was not
# chosen on these seeds. benchmarks/controls.py runs this, and compares the two crossings.
base: quick
set:
  metrics.validation: null
  analysis: {every: 5, figures: false}
seeds: [101, 102, 103, 104, 105]
