# Tunes Blacksmith's forge rate and step on the pretrained ViT of forge-rate-map, at ε = 0.16.
extends: forge-rate-map
grid: null
seeds: [200]
search:
  budget: 40
  confirm_seeds: [3] # and the next numbers. The map has used 0 to 2
  space:
    method.forge_rate.schedule: [step, constant, linear]
    method.forge_rate.start: {low: 0.1, high: 0.95}
    method.forge_rate.end: {low: 0.1, high: 0.95}
    method.step_ratio: {low: 0.75, high: 1.5}
# Four epochs are too few for rungs, since many runs become robust only in the third.
asha: false
