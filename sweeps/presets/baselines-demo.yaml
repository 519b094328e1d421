# TRADES, MART, AWP, SORA, ATAS, MultiGrad and LAP on digits, in a few minutes.
base:
  data: digits
  model: small_cnn
  epsilon: 0.1
  epochs: 10
  batch_size: 64
  precision: fp32 # a network this small is slower in bf16
grid:
  method: [trades, mart, at_awp, trades_awp, sora, atas, multi_grad, v_lap, r_lap, n_lap]
seeds: [0, 1]
evaluate: [pgd10, cascade]
