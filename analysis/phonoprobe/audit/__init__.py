"""Run both studies on a user's corpus and encoders, caching each step."""
