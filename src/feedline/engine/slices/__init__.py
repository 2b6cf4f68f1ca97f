"""Plans and runs some samples together, through native ops and Python steps."""
