description: A forest, a GBDT, an MLP and a linear model under a learned linear combiner.
layers:
  - members: [random_forest, lightgbm, mlp, linear]
combiner: dense
