"""What traced code sees of arguments, globals, closures, objects and modules."""
