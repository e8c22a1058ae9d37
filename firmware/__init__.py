"""Hand-written C: the stages of a monitor, the test application and the boards."""
