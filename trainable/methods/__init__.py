"""Training methods, a file for each paper. Importing a module here registers its methods."""

from trainable.methods import (  # noqa: F401
    aaer,
    blacksmith,
    converge_smooth,
    elle,
    fgsm,
    fgsm_pco,
    fgsm_pgi,
    fgsm_uap,
    free_at,
    gat,
    grad_align,
    liet,
    n_fgsm,
    natural,
    nu_at,
    pgd,
    ssat,
    zero_grad,
)
