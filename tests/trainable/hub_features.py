"""Saves a ViT-B's features as we load it and as transformers does. The hub is read on import."""

import sys

import numpy as np
import torch
from sklearn.datasets import load_sample_images
from transformers import ViTModel

from blacksmith.trainable.run.assets import Assets

repository, out = sys.argv[1:]
photos = np.stack([photo[:224, :224] for photo in load_sample_images().images])
labels = np.arange(8) % 2
noise = np.random.RandomState(0).randint(256, size=(8, 224, 224, 3), dtype=np.uint8)
np.savez(f"{out}.npz", x_train=noise, y_train=labels, x_test=photos, y_test=labels[:2])
model = {"name": "vit_base_patch16_224", "pretrained": repository, "normalize": "pretrained"}
data = {"name": "npz", "path": f"{out}.npz"}
assets = Assets()
settings = assets.parse({"data": data, "model": model, "method": "fgsm_rs", "epsilon": "1/255"})
pixels = torch.from_numpy(photos).permute(0, 3, 1, 2) / 255
with torch.no_grad():
    ours = assets.initial_network(settings).eval().features(pixels)
    theirs = ViTModel.from_pretrained(repository, add_pooling_layer=False)(2 * pixels - 1)
torch.save({"ours": ours, "theirs": theirs.last_hidden_state[:, 0]}, out)
