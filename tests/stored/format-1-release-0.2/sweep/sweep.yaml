format: 1
id: b5a8e5e8f909ab75
name: release
base:
  data: {name: digits, train_size: 96, val_size: 32, test_size: 40, image_size: 8, label: Small 
      digits}
  model: {file: /tmp/example/own.py, name: tiny_net}
  method: {name: fgsm_rs}
  epsilon: 0.1
  epochs: 3
  batch_size: 32
  precision: fp32
  probe: {steps: 2, gamma_images: 2}
  init: /tmp/example/stored/parent
grid:
  recipe:
    L2: {method: trades, norm: l2, epsilon: 0.5}
    Guarded: {method: sora, guard: true, natural_epochs: 1}
    ATAS:
      method: atas
      grid:
        data.augment: [true]
evaluate:
- pgd10
- {name: cascade, images: 10}
- {name: darken, file: /tmp/example/own.py, own: true}
seeds: [0]
code: {/tmp/example/own.py: code/aef6b032e989aaa8/own.py}
plan: [
  {"name": "L2", "labels": {"recipe": "L2"}, "runs": "afe3e6d6a048f5d2"},
  {"name": "Guarded", "labels": {"recipe": "Guarded"}, "runs": "861544dc641d46da"},
  {"name": "ATAS data.augment=True", "labels": {"recipe": "ATAS"}, "runs": "2a264d09ccead7f4"}
  ]
