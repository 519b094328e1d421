# Two minutes on digits: three methods train the same CNN, and the probe stops collapsing FGSM runs.
base:
  data: digits
  model: small_cnn
  epsilon: 0.18
  epochs: 15
  batch_size: 64
  optimizer: {lr: 0.2}
  precision: fp32 # a network this small is slower in bf16
grid:
  recipe:
    FGSM: {method: fgsm_at}
    PGD-2: {method: pgd2}
    PGD-10: {method: pgd_at}
seeds: [0, 1]
