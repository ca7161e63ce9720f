"""Speed, beside the peers. Run `python -m benchmarks [calls|compiled|fusion|builds ...]`."""
