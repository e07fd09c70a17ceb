"""Reading stored records: streams, pages, frames and files."""
