import torch
from torch import nn


def tiny_net(num_classes):
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, num_classes))


def darken(model, images, labels, epsilon, norm):
    change = epsilon if norm == "linf" else epsilon / 8
    return torch.clamp(images - change, 0, 1)
