"""What every search shares: the candidates' way into an answer, and the paths that need no screen."""
