"""Running queries, and the subsets of their stores that on-demand ones keep."""
