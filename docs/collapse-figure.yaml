# The README's picture. collapse.md has the commands that remake it.
y: [val_fgsm, val_pgd]
width: 6.5
names:
  continue: FGSM training
  PGD-2: PGD-2 training
  val_fgsm: FGSM attack
  val_pgd: PGD-10 attack
