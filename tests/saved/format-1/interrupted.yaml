combiner: mean
folds: 2
layers:
- members:
  - family: lightgbm
    params:
      learning_rate: 0.3
      num_leaves: 6
      rounds: 12
  - family: mlp
    params:
      depth: 2
      embed_numbers: true
      epochs: 4
      width: 8
