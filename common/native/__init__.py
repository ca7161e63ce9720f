"""Native kernels: the C that every package carries, and how a package's library is compiled."""
