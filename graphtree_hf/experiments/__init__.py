"""The paper's experiments, with baselines on the same splits. Run `python -m graphtree_hf.experiments --help`."""
