"""Value, gradient and normal matrices of the least-squares problem."""
