"""The public functions, which validate their arguments and take defaults from params.yaml."""
