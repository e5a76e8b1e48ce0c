"""What authors of functions use: decorators, and what their hints mean in Arrow."""
