"""Hand-written C for the target: front-end stages, the application and boards."""
