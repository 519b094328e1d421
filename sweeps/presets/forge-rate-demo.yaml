# A five-minute search on digits for Blacksmith's forge rate, step and schedule.
base:
  data: digits
  model: small_vit
  method: blacksmith
  epsilon: 0.2
  epochs: 12
  batch_size: 64
  precision: fp32 # a network this small is slower in bf16
  probe: {gamma_images: 0}
seeds: [0, 1]
search:
  candidates: 12
  first: [{}] # the paper's own values
  space:
    method.forge_rate.schedule: [step, constant, linear]
    method.forge_rate.start: {low: 0.1, high: 0.9}
    method.forge_rate.end: {low: 0.1, high: 0.7}
    method.step_ratio: {low: 0.75, high: 1.5}
    schedule: [cyclic, cosine]
