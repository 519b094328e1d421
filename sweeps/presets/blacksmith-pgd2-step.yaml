# The Blacksmith paper's Table 8: PGD-2 with steps of ε/2 and of ε.
extends: blacksmith-cifar10
base:
  method: pgd2
grid:
  data: [cifar10, cifar100]
  method.step_ratio: [0.5, 1.0]
  epsilon: [8/255, 10/255, 12/255]
evaluate: [{name: pgd30x3, step: 2/255}]
