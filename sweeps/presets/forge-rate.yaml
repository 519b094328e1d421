# Tunes Blacksmith's forge rate, step and schedule in the paper's CIFAR-10 setting.
extends: blacksmith-cifar10
base:
  on_collapse: stop
  select: best
grid: null
search:
  budget: 60
  first: # the winner of forge-rate-fashion
    - method.forge_rate: {schedule: linear, start: 0.66, end: 0.35}
      method.step_ratio: 1.1
  space:
    method.forge_rate.schedule: [step, constant, linear, cosine]
    method.forge_rate.start: {low: 0.2, high: 0.9}
    method.forge_rate.end: {low: 0.1, high: 0.7}
    method.forge_rate.at: {low: 0.25, high: 0.75}
    method.step_ratio: {low: 0.75, high: 1.5}
    schedule: [cyclic, multistep, cosine]
# At an early rung, a schedule that is still at its peak rate looks worse than it will end.
asha: {grace: 0.4}
evaluate: [{name: pgd30x3, step: 2/255}, {name: autoattack, images: 1000}]
