# Six minutes on Fashion-MNIST: FGSM and Blacksmith fine-tune a pretrained ViT, which is downloaded.
extends: forge-rate-map
grid:
  method: [fgsm_at, blacksmith]
