"""`python -m graphtree_hf`, which is also what `accelerate launch -m graphtree_hf` runs."""

from .cli import main

if __name__ == "__main__":
    main()
