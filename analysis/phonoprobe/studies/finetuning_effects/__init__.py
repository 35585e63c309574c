"""The effects of fine-tuning on each speaker group (Herron et al., sections 8 and 9)."""
