"""What wraps a function of the user's."""
