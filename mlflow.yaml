# autostack's own file: where runs are recorded. It is read from the working directory, and every key is optional.
# MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME override it.
tracking_uri: sqlite:///mlflow.db
experiment: autostack
# artifact_location: /data/artifacts
tags: {}
