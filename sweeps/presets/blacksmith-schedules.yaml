# The Blacksmith paper's Tables 5 and 6: the baselines with their schedules swapped.
extends: blacksmith-cifar10
grid:
  data: [cifar10, cifar100]
  method:
    fgsm_at: {method: fgsm_at}
    fgsm_rs: {method: fgsm_rs}
    n_fgsm: {method: n_fgsm}
    pgd2: {method: pgd2, schedule: multistep}
  epsilon: [8/255, 10/255, 12/255, 14/255, 16/255]
evaluate: [{name: pgd30x3, step: 2/255}]
