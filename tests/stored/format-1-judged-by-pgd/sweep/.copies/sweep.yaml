format: 1
id: bbff0d938d6fe01b
name: old
base:
  data: {name: digits, train_size: 768, test_size: 40, image_size: 8}
  model:
    name: small_cnn
    args: {width: 8}
  method: {name: late_masking, file: /tmp/example/late_masking.py}
  epsilon: 0.2
  epochs: 6
  batch_size: 32
  schedule: {name: constant}
  optimizer: {lr: 0.05}
  precision: fp32
grid:
  recipe:
    honest: {}
    masked: {method.hides: true}
    leaky:
      data: {name: npz, path: /tmp/example/leaky.npz}
      epochs: 1
seeds: [0]
evaluate: [pgd10]
code: {/tmp/example/late_masking.py: code/04792e4620b231fc/late_masking.py}
plan: [
  {"name": "late_masking honest", "labels": {"recipe": "honest"}, "runs": "29f7c07c9e068920"},
  {"name": "late_masking masked", "labels": {"recipe": "masked"}, "runs": "bce63100af5bff9c"},
  {"name": "late_masking leaky", "labels": {"recipe": "leaky"}, "runs": "3774c87ad9d2d2eb"}
  ]
