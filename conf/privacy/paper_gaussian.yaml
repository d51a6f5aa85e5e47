# No formal guarantee: epsilon is the paper's nominal figure for one upload.
mechanism: paper_gaussian
