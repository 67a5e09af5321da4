description: The best accuracy for the time limit. It adds candidates, trials, repeats and a second layer by expected gain.
layers:
  - grow: true
  - optional: true
    start_from_below: true
refit: true
