"""``jit``: compile a Python function for whatever arguments and surroundings it meets.

All that the function can read is an input of the graph, or part of the cache's key. All that it
writes is applied at each call. `objects` reads, copies and changes Python's objects, `names` reads
bytecode, `survey` finds the objects that the function can reach, `variant` holds one trace, and
`function` keeps the variants.
"""
