"""Loading of speech encoders, and forward passes that return the state of every layer."""
