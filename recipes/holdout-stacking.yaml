description: Layer 1 trains on half of the rows, and layer 2 on the other half, beside the original columns.
layers:
  - members: [random_forest, lightgbm, mlp, linear]
    resampling: holdout
  - members: [lightgbm]
    passthrough: true
    keep: always
combiner: mean
