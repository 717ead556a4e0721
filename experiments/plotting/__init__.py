"""The parts that all figures are made of. Each subject draws its figures with them."""
