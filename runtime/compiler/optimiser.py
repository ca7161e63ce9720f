def opt(program, *, rewrites=(), whole_graph=True):
    return {"program": program}
