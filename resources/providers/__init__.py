"""Where records come from. `base` is the interface, and every other module implements or serves it."""
