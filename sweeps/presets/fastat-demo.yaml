# All 22 of the FastAT Benchmark's configurations on digits, in a few minutes.
base:
  data: digits
  model: small_cnn
  epsilon: 0.2
  epochs: 12
  batch_size: 64
  optimizer: {name: sgd, lr: 0.1, weight_decay: 5e-4}
  schedule: one_cycle
  label_smoothing: 0.4
  average_decay: auto
  precision: fp32 # a network this small is slower in bf16
  on_collapse: continue
grid:
  method:
    fgsm_at: {method: fgsm_at}
    fgsm_rs: {method: fgsm_rs}
    n_fgsm: {method: n_fgsm}
    zero_grad: {method: zero_grad}
    pgd_at: {method: pgd_at, average_decay: null}
    pgd_at_wa: {method: pgd_at_wa}
    free_at: {method: free_at, epochs: 6}
    grad_align: {method: grad_align}
    gat: {method: gat}
    nu_at: {method: nu_at}
    elle: {method: elle}
    ssat: {method: ssat}
    n_aaer: {method: n_aaer, label_smoothing: 0}
    rs_aaer: {method: rs_aaer, label_smoothing: 0}
    fgsm_pgi: {method: fgsm_pgi}
    fgsm_pco: {method: fgsm_pco}
    fgsm_mep_cs: {method: fgsm_mep_cs}
    fgsm_rs_cs: {method: fgsm_rs_cs}
    fgsm_uap: {method: fgsm_uap}
    fgsm_cuap: {method: fgsm_cuap}
    fgsm_fuap: {method: fgsm_fuap}
    liet: {method: liet, label_smoothing: 0.6}
seeds: [0, 1]
evaluate: [pgd10, pgd50, apgd]
