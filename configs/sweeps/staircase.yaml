# Garnier-Brun et al.: an encoder learns a tree from the leaves up, so that its nearest oracle climbs
# from bp4, which knows no level of the tree, to bp0, which knows them all.
base: staircase
set:
  metrics: {attention: null, ancestors: null}
  analysis.figures: false
seeds: 3
figure: stages-oracle-kl
