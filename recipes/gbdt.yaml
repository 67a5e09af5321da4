description: Gradient-boosted trees with shrinkage and early stopping.
layers:
  - members:
      - {family: lightgbm, params: {learning_rate: 0.05}}
combiner: mean
refit: true
