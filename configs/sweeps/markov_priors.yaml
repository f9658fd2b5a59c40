# Edelman et al.: a model passes from the uniform guess through unigrams to bigrams, and a prior
# that makes unigrams useless brings the bigram strategy sooner.
base: markov
set:
  trainer.max_steps: 1000
  model.schedule: constant
  stop.after: [attention/prefix_matching, oracle/kl/bigram]
  metrics.oracle.tests: {}
  analysis: {per_decade: 8, every: 10, figures: false}
grid:
  data.language.prior: [dirichlet, doubly_stochastic]
seeds: 5
looks: [5, 12]
compare:
  head:
    onset: attention/prefix_matching
    of: &useless {data.language.prior: doubly_stochastic}
    against: &useful {data.language.prior: dirichlet}
  bigram_stage: {onset: oracle/kl/bigram is least, of: *useless, against: *useful}
figure: stages-oracle-kl
