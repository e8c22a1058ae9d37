"""Integer references of the front-end stages. The C in firmware/ equals them to the bit; see docs/frontend.md."""
