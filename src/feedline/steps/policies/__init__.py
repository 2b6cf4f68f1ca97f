"""RandAugment and its kin: steps that pick a few edits, and their strength, for each sample."""
