"""Loop bodies as machine code. Nothing imports this until a program needs it."""
