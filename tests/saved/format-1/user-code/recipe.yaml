layers:
- members:
  - params: {max_depth: 3}
    estimator: sklearn.tree.DecisionTreeClassifier
name: user-code-chosen
folds: 2
