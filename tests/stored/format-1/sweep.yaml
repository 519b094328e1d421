format: 1
id: 2c49d195bf0aa56e
name: stored
base:
  data: {name: digits, train_size: 96, val_size: 32, test_size: 40, image_size: 8}
  model:
    name: small_cnn
    args: {width: 2}
  method: {name: fgsm_rs}
  epsilon: 0.1
  epochs: 4
  batch_size: 32
  precision: fp32
  probe: {steps: 2, gamma_images: 2}
  average_decay: 0.5
search:
  candidates: 3
  space:
    optimizer.lr: {low: 0.0001, high: 0.3, log: true}
  confirm_seeds: [7, 8]
asha: {quorum: 1}
seeds: [0]
evaluate: [pgd10]
plan:
- {name: fgsm_rs, search: 0b817849ad2208fc}
