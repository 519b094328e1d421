# The FastAT Benchmark's Tiny-ImageNet table: 20 methods on PreActResNet-18.
extends: fastat-cifar10
base:
  data: {name: tiny-imagenet, val_size: 2000, val_split: seeded}
  model: {name: preact_resnet18, normalize: false}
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
    fgsm_pgi: {method: fgsm_pgi}
    fgsm_pco: {method: fgsm_pco}
    fgsm_mep_cs: {method: fgsm_mep_cs}
    fgsm_rs_cs: {method: fgsm_rs_cs}
    fgsm_uap: {method: fgsm_uap}
    fgsm_cuap: {method: fgsm_cuap}
    fgsm_fuap: {method: {name: fgsm_fuap, prior_count: 200}}
    liet: {method: liet, label_smoothing: 0.6}
