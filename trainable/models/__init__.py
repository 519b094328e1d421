"""Networks that take pixels in [0,1].

timm, like torchvision, is imported only where it is needed: the two take longer than torch itself.
"""
