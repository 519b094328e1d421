name: stored-winner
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
  optimizer: {lr: 0.0007258905721790659}
seeds: [7, 8]
evaluate: [pgd10]
resources: {cpu: 1.0}
