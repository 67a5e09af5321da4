description: The same learners in both layers, with passthrough, repeated k-fold and a dense combiner.
layers:
  - members: &members
      - {family: random_forest, params: {n_estimators: 50}}
      - lightgbm
      - mlp
      - linear
    repeats: 2
  - members: *members
    repeats: 2
    passthrough: true
    keep: always
combiner: dense
