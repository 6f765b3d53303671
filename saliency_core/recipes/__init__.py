"""How each step of HARF is done: the settings, and the built-in recipes."""
