name: sweep-winner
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
  optimizer: {lr: 0.1}
seeds: [1000]
evaluate: []
resources: {cpu: 1.0, stall_minutes: 60.0}
