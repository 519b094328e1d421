# The FastAT Benchmark's CIFAR-10 table: 21 methods on ResNet-18.
base:
  data: {name: cifar10, val_size: 1000}
  model: {name: resnet18_cifar, normalize: false}
  epsilon: 8/255
  epochs: 100
  batch_size: 128
  optimizer: {name: sgd, lr: 0.1, weight_decay: 5e-4}
  schedule: one_cycle
  label_smoothing: 0.4
  average_decay: auto # 0.9995 at these sizes
  probe: {size: 2000, steps: 10, judge: last} # the whole validation split
  on_collapse: continue
  select: best
  confirm_after_collapse: false # the benchmark trusts PGD-10
grid:
  method:
    fgsm_at: {method: fgsm_at}
    fgsm_rs: {method: fgsm_rs}
    n_fgsm: {method: n_fgsm}
    zero_grad: {method: zero_grad}
    pgd_at: {method: pgd_at, average_decay: null, select: last}
    pgd_at_wa: {method: pgd_at_wa}
    free_at: {method: free_at, epochs: 50, schedule: {stretch: 4}}
    grad_align: {method: grad_align}
    gat: {method: gat}
    nu_at: {method: nu_at}
    elle: {method: elle}
    ssat: {method: ssat}
    n_aaer: {method: n_aaer, label_smoothing: 0}
    fgsm_pgi: {method: fgsm_pgi}
    fgsm_pco: {method: fgsm_pco}
    fgsm_mep_cs: {method: fgsm_mep_cs}
    fgsm_rs_cs: {method: fgsm_rs_cs}
    fgsm_uap: {method: fgsm_uap}
    fgsm_cuap: {method: fgsm_cuap}
    fgsm_fuap: {method: fgsm_fuap}
    liet: {method: liet, label_smoothing: 0.6}
seeds: [0, 1, 2]
evaluate:
  - {name: pgd10, judge: last}
  - {name: pgd20, judge: last}
  - {name: pgd50, judge: last}
  - autoattack
  - cr
