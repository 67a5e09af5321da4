description: Shallow trees, each trained on rows reweighted toward the errors of those before it.
layers:
  - members:
      - {family: adaboost, params: {n_estimators: 100, max_depth: 3, learning_rate: 1.0}}
combiner: greedy # with one member, this only calibrates the probabilities
refit: true
