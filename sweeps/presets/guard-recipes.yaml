# Stopping, a rescue, the guard and PGD-2, where FGSM collapses and where it does not.
base:
  data: digits
  model: small_cnn
  method: fgsm_at
  epsilon: 0.2
  epochs: 10
  batch_size: 64
  optimizer: {lr: 0.2}
  precision: fp32 # a network this small is slower in bf16
  probe: {size: 256}
  select: last
  confirm_after_collapse: false # no best epoch is tested
grid:
  problem:
    digits: {epochs: 15}
    mnist:
      data: &mnist {name: mnist, train_size: 3200, val_size: 500, test_size: 500, image_size: 14}
    hard mnist: {data: *mnist, epsilon: 0.25}
    fashion:
      data: &fashion {name: fashion-mnist, train_size: 3200, val_size: 500, test_size: 500, image_size: 14}
    healthy digits: {epochs: 15, epsilon: 0.1}
    healthy fashion: {data: *fashion, epsilon: 0.1}
  policy:
    stop: {on_collapse: stop}
    rescue: {on_collapse: rescue}
    guard: {guard: true}
    PGD-2: {method: pgd2}
seeds: [10, 11, 12, 13, 14] # others chose the guard's rule
evaluate: [cascade]
