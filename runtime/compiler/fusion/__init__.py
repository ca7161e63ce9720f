def fuse(program):
    return {"program": program}
