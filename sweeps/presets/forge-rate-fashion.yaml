# Tunes Blacksmith's forge rate, step and schedule on the problem of vit-collapse.
extends: vit-collapse
grid: null
seeds: [200]
search:
  budget: 50
  confirm_seeds: [0, 1, 2, 3, 4] # those of vit-collapse, so that the two tables can be compared
  space:
    method.forge_rate.schedule: [step, constant, linear]
    method.forge_rate.start: {low: 0.1, high: 0.95}
    method.forge_rate.end: {low: 0.1, high: 0.95}
    method.step_ratio: {low: 0.75, high: 1.5}
    schedule: [cyclic, cosine, multistep]
# At an early rung, a schedule that is still at its peak rate looks worse than it will end.
asha: {grace: 0.4}
