description: Bagged trees that choose each split among a sample of the columns, scored out of bag.
layers:
  - members:
      - {family: tree, name: random_forest, params: {max_features: 0.4}}
    resampling: bootstrap
    samples: 150
combiner: mean
