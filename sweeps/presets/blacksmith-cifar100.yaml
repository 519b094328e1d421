# The Blacksmith paper's CIFAR-100 results on ViT-B: Table 2 and AutoAttack (Table 3).
extends: blacksmith-cifar10
base:
  data: {name: cifar100, val_size: 1000}
