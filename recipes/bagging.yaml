description: Deep trees on bootstrap samples, averaged, and scored out of bag.
layers:
  - members: [tree] # or any other family, or {estimator: sklearn.neighbors.KNeighborsClassifier}
    resampling: bootstrap
    samples: 100
    voting: soft # hard gives each sample one vote, for its most probable class
combiner: mean
