"""What `move` does to the settings file. The stores' own tests follow the records."""

from tests.resources.store.markets import move, table


def test_a_move_keeps_the_line_endings_of_the_settings(project):
    project.file.write_text(table(store=None), newline="\r\n")
    move(project, "parquet")
    text = project.file.read_bytes()
    assert b'store = "parquet"' in text
    assert text.count(b"\n") == text.count(b"\r\n")
