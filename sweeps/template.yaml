# A sweep. `blacksmith run FILE --dry-run` checks this file, and `blacksmith run FILE` trains it.
# Results go into results/NAME, where NAME is this file's name. The same command again resumes.
#
# For completion in an editor, run `blacksmith schema > sweep.schema.json`, and make this line 1:
#   # yaml-language-server: $schema=sweep.schema.json

# The settings of one run.
base:
  data: digits # needs no download. Your own: {name: folder, path: images/, label: My images}
  model: small_cnn # see `blacksmith list models`. Your own: {file: net.py, name: Net}
  norm: linf # or l2
  epsilon: 0.1 # the attacker's radius, for pixels in [0,1]. On CIFAR-10, 8/255 is usual
  epochs: 5
  batch_size: 64
  optimizer: {name: sgd, lr: 0.1} # lr is the peak of the schedule
  schedule: cyclic
  on_collapse: stop # after catastrophic overfitting: stop, continue or rescue

# Every combination of these axes is trained, over the settings above.
grid:
  recipe: # a named variant may set several keys. See `blacksmith list methods`
    N-FGSM: {method: n_fgsm}
    RS-FGSM:
      method: fgsm_rs
      grid: {method.step_ratio: [1, 1.25]} # an axis for this recipe alone
  # epsilon: [0.1, 0.2]

# The table gives the mean and the standard deviation over these.
seeds: [0, 1]

# The tests after training. The cascade comes close to AutoAttack for far less time.
evaluate: [pgd10, cascade]

# To tune settings in each cell of the grid, remove the # from these lines.
# search:
#   budget: 60 # runs in each cell, or a time such as 2h
#   space:
#     optimizer.lr: {low: 0.01, high: 0.4, log: true}

# What one run gets. By default that is one CPU, and one GPU if there is any.
# resources: {cpu: 2, gpu: 0.5}
