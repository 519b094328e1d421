# The Blacksmith paper's Table 9, on timm's early ViT-Small. Set base.model.pretrained=FILE.
extends: blacksmith-cifar10
base:
  model:
    name: vit_base_patch16_224
    patch_size: 4
    normalize: true
    args: {embed_dim: 768, depth: 8, num_heads: 8, mlp_ratio: 3.0, qkv_bias: false}
    pretrained: set-base.model.pretrained-to-your-weights-file
grid:
  data: [cifar10, cifar100]
  method:
    n_fgsm: {method: n_fgsm, schedule: multistep}
    pgd2: {method: pgd2}
    blacksmith: {method: blacksmith}
    blacksmith_rs: {method: blacksmith_rs}
  epsilon: [8/255, 16/255]
evaluate: [{name: pgd30x3, step: 2/255}]
