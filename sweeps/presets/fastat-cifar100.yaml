# The FastAT Benchmark's CIFAR-100 table: 21 methods on ResNet-18.
extends: fastat-cifar10
base:
  data: {name: cifar100, val_size: 1000}
grid:
  method:
    fgsm_at: {method: fgsm_at}
    fgsm_rs: {method: fgsm_rs}
    n_fgsm: {method: n_fgsm}
    zero_grad: {method: {name: zero_grad, zero_quantile: 0.45}}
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
    fgsm_fuap: {method: {name: fgsm_fuap, prior_count: 200}}
    liet: {method: {name: liet, js_weight: 200}, label_smoothing: 0.8}
