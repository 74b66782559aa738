"""Training of the keyword spotter and of the privacy generator."""
