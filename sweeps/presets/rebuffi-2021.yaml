# Rebuffi et al. (2021) on CIFAR-10, with CutMix and generated images. Set base.data.extra.path=FILE.
base:
  data: {name: cifar10, val_size: 1024, augment: [crop, flip, cutmix], extra: {share: 0.7}}
  model:
    name: dm_wrn_28_10
    normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2471, 0.2435, 0.2616]}
  method: {name: trades, kl_weight: 6, step_ratio: 0.25}
  epsilon: 8/255
  epochs: 800
  batch_size: 1024
  optimizer: {name: sgd, lr: 0.4, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
  schedule: {name: multistep, milestones: [2/3]}
  average_decay: 0.999
  on_collapse: continue
evaluate: [pgd50, autoattack]
