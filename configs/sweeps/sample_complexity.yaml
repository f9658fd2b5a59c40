# Garnier-Brun et al.: the root takes the fewest labels at the highest filtering level, then at
# level 0, and the most in between. The score is how far the accuracy stays below that of belief
# propagation. The two longer cells check that training has converged.
base: filtering/root
set:
  model.network.layers: 2
  model.optimizer.lr: 5e-3
  metrics.oracle.windows: 8192
  trainer.max_steps: 3000
  analysis: {per_decade: 0, every: 500, figures: false}
cells:
  level0_4k: {data.language.filtering: 0, data.train_size: 4096}
  level1_4k: {data.language.filtering: 1, data.train_size: 4096}
  level3_4k: {data.language.filtering: 3, data.train_size: 4096}
  level0_16k: {data.language.filtering: 0, data.train_size: 16384}
  level1_16k: {data.language.filtering: 1, data.train_size: 16384}
  level3_16k: {data.language.filtering: 3, data.train_size: 16384}
  level0_64k: {data.language.filtering: 0, data.train_size: 65536}
  level1_64k: {data.language.filtering: 1, data.train_size: 65536}
  level3_64k: {data.language.filtering: 3, data.train_size: 65536}
  level0_16k_longer: {data.language.filtering: 0, data.train_size: 16384, trainer.max_steps: 6000}
  level1_16k_longer: {data.language.filtering: 1, data.train_size: 16384, trainer.max_steps: 6000}
seeds: 3
looks: [3, 6, 10]
compare:
  top_before_level0: {score: &short oracle/accuracy_shortfall, of: level3_16k, against: level0_16k}
  top_before_level1: {score: *short, of: level3_16k, against: level1_16k}
  level0_before_level1: {score: *short, of: level0_16k, against: level1_16k}
  level0_converged: {score: *short, of: level0_16k_longer, against: level0_16k, margin: 0.02}
  level1_converged: {score: *short, of: level1_16k_longer, against: level1_16k, margin: 0.02}
scores: oracle/accuracy_shortfall
figure: last-oracle-accuracy_shortfall
