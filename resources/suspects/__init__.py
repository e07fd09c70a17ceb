"""The pure rules that put stored records in doubt. They see a symbol as `cells`, and give flags."""
