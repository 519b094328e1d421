# Over an hour on Fashion-MNIST: ε against the forge rate on a pretrained ViT. See docs/forge-rate.md.
base:
  data: {name: fashion-mnist, train_size: 3200, val_size: 128, test_size: 1000}
  model:
    name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
    pretrained: true
    patch_size: 7
    args: {depth: 6}
    normalize: true # as in the paper, the data's statistics
  method: blacksmith
  epsilon: 0.16
  epsilon_ramp: 0.4 # without it, even PGD-2 may never become robust
  epochs: 4
  batch_size: 32
  optimizer: {name: sgd, lr: 0.2, weight_decay: 2e-4}
  schedule: cyclic
  grad_clip: 1.0
  probe: {gamma_images: 0}
  on_collapse: continue
  select: last
grid:
  epsilon: [0.08, 0.12, 0.16, 0.24]
  method: [blacksmith, pgd2]
  method.forge_rate: [0, 0.25, 0.5, 0.75, step] # 0 is FGSM, and `step` is the paper's schedule
seeds: [0, 1, 2]
# On a model with masked gradients, the cascade takes up to 2 s of one core for each image.
evaluate: [{name: cascade, images: 100}]
