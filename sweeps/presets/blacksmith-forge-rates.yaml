# The Blacksmith paper's Table 7: constant forge rates against the step, at 16/255.
extends: blacksmith-cifar10
base:
  epsilon: 16/255
grid:
  data: [cifar10, cifar100]
  forge_rate:
    "0.33": {method.forge_rate: 0.33}
    "0.5": {method.forge_rate: 0.5}
    "0.66": {method.forge_rate: 0.66}
    0.66 then 0.33: {method.forge_rate: {schedule: step, start: 0.66, end: 0.33}}
evaluate: [{name: pgd30x3, step: 2/255}]
