# Tunes Blacksmith with averaging, extra data and layer decay. Set base.data.extra.path=FILE.
# Its defaults are the paper's recipe, which has none of the three, and the gain is over that.
extends: forge-rate
base:
  data: {extra: {share: 0}}
search:
  budget: 80
  first:
    - {data.extra.share: 0.7, average_decay: 0.995, optimizer.layer_decay: 0.8}
  space:
    data.extra.share: {low: 0, high: 0.9, step: 0.1}
    average_decay: [null, 0.99, 0.995, 0.999]
    optimizer.layer_decay: {low: 0.6, high: 1, step: 0.05}
    optimizer.lr: {low: 0.05, high: 0.5, log: true}
    method.forge_rate.start: {low: 0.2, high: 0.9}
    method.forge_rate.end: {low: 0.1, high: 0.7}
