# Two minutes on digits: Blacksmith trains a ViT, and the probe stops a collapsing FGSM run.
base:
  data: digits
  epsilon: 0.2
  epochs: 15
  batch_size: 64
  precision: fp32 # networks this small are slower in bf16
grid:
  recipe:
    Blacksmith: {model: small_vit, method: blacksmith}
    FGSM: {model: small_cnn, method: fgsm_at, optimizer: {lr: 0.2}}
    PGD-2: {model: small_cnn, method: pgd2, optimizer: {lr: 0.2}}
seeds: [0, 1]
