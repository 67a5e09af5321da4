description: Always repeats, a second layer and Optuna in each layer. It keeps every fold's model.
layers:
  - {repeats: 2, trials: 4, grow: true}
  - {repeats: 2, trials: 4, start_from_below: true}
