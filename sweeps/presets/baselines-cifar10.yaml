# TRADES, MART, AWP, SORA, ATAS, MultiGrad and LAP on CIFAR-10, each with its own paper's settings.
base:
  data: {name: cifar10, val_size: 1000}
  model:
    name: preact_resnet18
    normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2471, 0.2435, 0.2616]}
  epsilon: 8/255
  epochs: 30
  batch_size: 128
  optimizer: {name: sgd, lr: 0.2, momentum: 0.9, weight_decay: 5e-4}
  schedule: cyclic
  on_collapse: continue
  select: last
grid:
  method:
    trades:
      method: trades
      model: {name: wrn_34_10, normalize: false}
      epsilon_scale: 7.905/8 # it trains at 0.031
      epochs: 76
      optimizer: {lr: 0.1, weight_decay: 2e-4}
      schedule: {name: multistep, milestones: [74/76]}
    mart:
      method: mart
      model: {name: resnet18_cifar, normalize: false}
      epsilon_scale: 7.905/8
      epochs: 120
      optimizer: {lr: 0.01, weight_decay: 3.5e-3}
      schedule: {name: multistep, milestones: [74/120, 89/120, 99/120]}
      select: best
    at_awp:
      method: at_awp
      epochs: 200
      optimizer: {lr: 0.1}
      schedule: {name: multistep, milestones: [0.5, 0.75]}
      select: best
    trades_awp:
      method: trades_awp
      model: {name: wrn_34_10, normalize: false}
      epochs: 200
      optimizer: {lr: 0.1}
      schedule: {name: multistep, milestones: [99/200, 149/200]}
      select: best
    sora: {method: sora, schedule: {name: triangle, floor: 0.05}}
    atas:
      method: atas
      model: {normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
      optimizer: {lr: 0.1}
      schedule: {name: multistep, milestones: [24/30, 28/30]}
    multi_grad: {method: multi_grad, schedule: {name: triangle, momentum_drop: 0}}
    v_lap: {method: v_lap}
    r_lap: {method: r_lap}
    n_lap: {method: n_lap}
seeds: [0, 1, 2]
evaluate: [pgd50, autoattack]
