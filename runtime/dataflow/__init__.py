"""The nodes that tensors record and graphs are made of, and the backward walk over them."""
