# Wang et al. (2023) on CIFAR-10, with 1M generated images. Set base.data.extra.path=FILE.
base:
  data: {name: cifar10, val_size: 1024, extra: {share: 0.7}}
  model:
    name: wrn_28_10
    args: {act: silu}
    normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2471, 0.2435, 0.2616]}
  method: {name: trades, kl_weight: 5, step_ratio: 0.25}
  epsilon: 8/255
  epochs: 400
  batch_size: 512
  optimizer: {name: sgd, lr: 0.2, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
  schedule: cosine
  label_smoothing: 0.1
  average_decay: 0.995
  on_collapse: continue
evaluate: [pgd50, autoattack]
