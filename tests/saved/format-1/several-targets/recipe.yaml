layers:
- members:
  - family: lightgbm
    name: lightgbm
    view: raw
    params: {learning_rate: 0.3, rounds: 12, num_leaves: 6}
    estimator: null
name: several-targets-chosen
folds: 2
