# Four methods on a small ViT that loses robustness under FGSM.
base:
  data: {name: fashion-mnist, train_size: 10240, val_size: 512, test_size: 500}
  model:
    name: small_vit
    args: {depth: 2, embed_dim: 48, mlp_ratio: 4.0, act_layer: relu}
  method: blacksmith
  epsilon: 0.2
  epsilon_ramp: 0
  natural_epochs: 2 # in place of the paper's pretraining
  natural_optimizer: {name: adamw, lr: 0.003}
  epochs: 16
  batch_size: 64
  optimizer: {name: adamw, lr: 0.005}
  grad_clip: 1
  precision: fp32 # a network this small is slower in bf16
  probe: {gamma_images: 0}
  on_collapse: continue
grid:
  method: [fgsm_at, n_fgsm, blacksmith, pgd2]
seeds: [0, 1, 2, 3, 4]
evaluate: [cascade, {name: cascade, weights: last}]
