"""What the compiler and the tracer need to know about ops written in Python."""
