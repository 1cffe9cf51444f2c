"""Masked sums (Bonawitz et al. 2017; Bell et al. 2020), and the noise that is added under the masks."""
