# The Blacksmith paper's CIFAR-10 results on ViT-B: Table 1, AutoAttack (Table 3) and time (Table 4).
base:
  data: {name: cifar10, val_size: 1000}
  model:
    name: vit_base_patch16_224.orig_in21k
    pretrained: true
    patch_size: 4
    normalize: true # the paper uses the data's statistics, and not those of its weights
  method: blacksmith
  epsilon: 8/255
  epochs: 30
  batch_size: 128
  optimizer: {name: sgd, lr: 0.2, weight_decay: 2e-4}
  schedule: cyclic
  grad_clip: 1.0
  on_collapse: continue
  select: last
grid:
  method:
    fgsm_at: {method: fgsm_at, schedule: multistep}
    fgsm_rs: {method: fgsm_rs, schedule: multistep}
    n_fgsm: {method: n_fgsm, schedule: multistep}
    pgd2: {method: pgd2}
    blacksmith: {method: blacksmith}
    blacksmith_rs: {method: blacksmith_rs}
  epsilon: [8/255, 10/255, 12/255, 14/255, 16/255]
seeds: [0, 1, 2]
evaluate: [{name: pgd30x3, step: 2/255}, autoattack]
