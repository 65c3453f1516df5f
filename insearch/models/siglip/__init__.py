"""SigLIP 2 (Tschannen et al., 2025), which gives pictures and their descriptions vectors in one space."""
