layers:
- members:
  - family: adaboost
    name: adaboost
    view: encoded
    params: {n_estimators: 4}
    estimator: null
  - family: extra_trees
    name: extra_trees
    view: encoded
    params: {n_estimators: 3, max_depth: 4}
    estimator: null
  - {family: kernel_ridge, name: kernel_ridge, view: encoded, estimator: null}
  - family: linear
    name: linear
    view: encoded
    params: {knots: 3}
    estimator: null
  - family: mlp
    name: mlp
    view: raw
    params: {epochs: 4, width: 8, depth: 2, embed_numbers: true}
    estimator: null
  - family: xgboost
    name: xgboost
    view: encoded
    params: {learning_rate: 0.3, rounds: 6, max_depth: 3}
    estimator: null
name: families-chosen
folds: 2
combiner: mean
refit: true
