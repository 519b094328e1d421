# A five-minute search on digits: does a constant forge rate beat the paper's schedule?
base:
  data: {name: digits, val_size: 128}
  model: small_vit
  method: blacksmith
  epsilon: 0.2
  epochs: 10
  batch_size: 64
  select: last # as in the paper, so that a late fall counts
  precision: fp32 # a network this small is slower in bf16
  probe: {gamma_images: 0}
search:
  budget: 30
  confirm_seeds: [1000, 1001, 1002, 1003, 1004, 1005, 1006] # more than so small a budget keeps back
  space:
    method.forge_rate: {low: 0, high: 1}
    method.step_ratio: {low: 0.75, high: 1.75}
evaluate: [cascade]
