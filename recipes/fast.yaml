description: Three fast members and no search, for a first baseline.
layers:
  - members:
      - {family: lightgbm, params: {learning_rate: 0.15, min_data_in_leaf: 10}}
      - family: lightgbm
        name: lightgbm_engineered
        view: engineered
        params: {learning_rate: 0.15, extra_trees: true, feature_fraction: 0.2, max_bin: 63}
      - {family: linear, params: {knots: 8}}
refit: true
