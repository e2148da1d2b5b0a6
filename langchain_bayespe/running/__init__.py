"""All sync and async plumbing: the loop, steps, streams and bulk work."""
