"""From the user's table to a dataset and a splitter for each target."""
