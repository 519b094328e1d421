format: 1
id: 43b1edfa99302e8a
name: sweep
base:
  data: {name: digits, train_size: 512, val_size: 32, test_size: 40, image_size: 8}
  model:
    name: small_cnn
    args: {width: 4}
  method: {name: fgsm_rs}
  epsilon: 0.1
  epochs: 2
  batch_size: 32
  precision: fp32
  probe: {steps: 2, gamma_images: 2}
  optimizer: {lr: 0.0001}
search:
  budget: 8
  space:
    optimizer.lr: {low: 0.0001, high: 0.3, log: true}
  first:
  - {optimizer.lr: 0.02}
  score: pgd
evaluate: []
seeds: [0]
plan: [
  {"name": "fgsm_rs", "search": "22b50034f581038e", "base": "f66a77de814036f7"}
  ]
