from tests.files.conftest import add, save

__all__ = ["add", "save"]
