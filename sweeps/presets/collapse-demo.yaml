# FGSM collapses on digits: stopping it, going on, a rescue and PGD-2, over 5 seeds.
base:
  data: digits
  model: small_cnn
  method: fgsm_at
  epsilon: 0.2
  epochs: 15
  batch_size: 64
  optimizer: {lr: 0.2}
  precision: fp32 # a network this small is slower in bf16
grid:
  policy:
    stop: {on_collapse: stop}
    continue: {on_collapse: continue}
    rescue: {on_collapse: rescue}
    PGD-2: {method: pgd2}
seeds: [0, 1, 2, 3, 4]
evaluate: [pgd50, cascade, {name: cascade, weights: last}]
