"""Ways of running clients side by side: cores, GPUs and machines. None holds privacy logic."""
