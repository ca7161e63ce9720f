"""From a graph to a function.

`capture` turns a graph into a `Program`. The steps in `standard` pass it on, each making a new
one, until `export` generates the Python that runs it.
"""
