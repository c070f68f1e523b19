"""Plan a batch on the host, in NumPy: the index arrays that the layers in `nn` read."""
