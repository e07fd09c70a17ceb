"""Small seeded markets that arrive as files and are then corrected. They are the soak's source of truth."""
