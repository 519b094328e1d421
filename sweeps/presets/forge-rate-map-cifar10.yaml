# The map of forge-rate-map for one GPU: a whole pretrained ViT-S on CIFAR-10. It has not been run.
extends: forge-rate-map
base:
  data: {name: cifar10, val_size: 500, test_size: 1000}
  model:
    name: vit_small_patch16_224.augreg_in21k_ft_in1k
    pretrained: true
    patch_size: 4
    normalize: true
  epsilon: 12/255
  epochs: 2
  batch_size: 128
grid:
  epsilon: [8/255, 12/255, 16/255, 24/255]
  method: [blacksmith, pgd2]
  method.forge_rate: [0, 0.25, 0.5, 0.75, step]
evaluate: [{name: cascade, images: 200}]
