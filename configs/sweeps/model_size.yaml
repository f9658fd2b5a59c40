# Aoyama et al.: the onset does not depend on the model's size. The widest model here has sixteen
# times the narrowest one's weights.
base: induction/small
set:
  trainer.max_steps: 2000
  stop.after: induction/prefix_matching
  analysis.figures: false
grid:
  model.network.width: [32, 64, 128]
seeds: 5
looks: [5, 12]
compare:
  wider:
    onset: induction/prefix_matching
    of: {model.network.width: 128}
    against: {model.network.width: 64}
    margin: 1.5
  narrower:
    onset: induction/prefix_matching
    of: {model.network.width: 32}
    against: {model.network.width: 64}
    margin: 1.5
figure: onset-induction-prefix_matching
