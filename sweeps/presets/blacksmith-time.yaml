# The Blacksmith paper's Table 4: training time on CIFAR-10, with PGD-10 too.
extends: blacksmith-cifar10
grid:
  method: [fgsm_at, fgsm_rs, n_fgsm, pgd2, pgd10, blacksmith]
seeds: [0]
evaluate: [{name: pgd30x3, step: 2/255}]
