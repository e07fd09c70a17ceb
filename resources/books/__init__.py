"""Order books: their messages, the chain that proves none is lost, and rebuilding their levels. Pure."""
