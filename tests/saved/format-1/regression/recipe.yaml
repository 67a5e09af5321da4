layers:
- members:
  - family: lightgbm
    name: lightgbm
    view: engineered
    transform: log
    params: {learning_rate: 0.3, rounds: 12, num_leaves: 6}
    estimator: null
  - {family: linear, name: linear, view: encoded, estimator: null}
name: regression-chosen
folds: 2
combiner: mean
refit: true
